//! Ignore rules, which must leave out exactly the files that Flux leaves out: a different set of
//! files applies and prunes different objects.

use super::glob::Glob;

pub(super) const IGNORE_FILE: &str = ".sourceignore";

// Both lists are those of github.com/fluxcd/pkg/sourceignore v0.18.0.
const VERSION_CONTROL: &str = ".git/ .gitignore .gitmodules .gitattributes";
const UNLESS_CUSTOMISED: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip \
    .github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml \
    codeship-services.yml codeship-steps.yml **/.goreleaser.yml **/.sops.yaml **/.flux.yaml";

/// The lines of one ignore file.
#[derive(Debug, Default)]
pub(super) struct Rules(Vec<Rule>);

impl Rules {
    pub fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines();
        Self(
            lines.filter(|line| !line.starts_with('#') && !line.trim().is_empty()).map(Rule::parse).collect(),
        )
    }

    /// What applies below all other rules. A single rule of the user's, anywhere, ends most of it.
    pub fn built_in(user_has_rules: bool) -> Self {
        let optional = if user_has_rules { "" } else { UNLESS_CUSTOMISED };
        Self(
            [VERSION_CONTROL, optional]
                .into_iter()
                .flat_map(str::split_whitespace)
                .map(Rule::parse)
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the last matching rule says of a path below the rules' own directory, if one matches.
    pub fn ignores(&self, path: &[&str], is_directory: bool) -> Option<bool> {
        self.0.iter().rev().find(|rule| rule.matches(path, is_directory)).map(|rule| !rule.negated)
    }
}

#[derive(Debug)]
struct Rule {
    negated: bool,
    directories_only: bool,
    /// `None` for a malformed pattern, which matches nothing but still counts as a rule.
    steps: Option<Vec<Step>>,
}

#[derive(Debug)]
struct Step {
    /// Whether other names may come first.
    at_any_depth: bool,
    name: Glob,
}

impl Rule {
    fn parse(line: &str) -> Self {
        let (negated, line) = line.strip_prefix('!').map_or((false, line), |rest| (true, rest));
        let line = if line.ends_with("\\ ") { line } else { line.trim_end_matches(' ') };
        let (directories_only, line) = line.strip_suffix('/').map_or((false, line), |rest| (true, rest));
        let steps = if line.contains('/') {
            parse_path(line)
        } else {
            Glob::parse(line).map(|name| vec![Step { at_any_depth: true, name }])
        };
        Self { negated, directories_only, steps: steps.filter(|steps| !steps.is_empty()) }
    }

    /// A rule that matches a directory matches everything in it. As in Flux, `**` ends at the first
    /// name that fits what follows it, and tries no later one.
    fn matches(&self, path: &[&str], is_directory: bool) -> bool {
        let Some(steps) = &self.steps else { return false };
        let mut rest = path.iter();
        let found = steps.iter().all(|step| {
            let depth = if step.at_any_depth { usize::MAX } else { 1 };
            rest.by_ref().take(depth).any(|name| step.name.matches(name))
        });
        found && (!self.directories_only || is_directory || rest.next().is_some())
    }
}

fn parse_path(pattern: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut previous = "";
    for part in pattern.split('/') {
        match part {
            "" | "**" => {}
            _ if part.contains("**") => return None,
            _ => steps.push(Step { at_any_depth: previous == "**", name: Glob::parse(part)? }),
        }
        previous = part;
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A path that ends in `/` is a directory.
    fn ignored(rules: &Rules, path: &str) -> bool {
        let names: Vec<_> = path.split_terminator('/').collect();
        rules.ignores(&names, path.ends_with('/')) == Some(true)
    }

    #[test]
    fn rules_select_what_flux_selects() {
        for (rules, left_out, kept) in [
            ("*.md", "a.md d/a.md a.md/x", "a.mdx"),
            ("/a", "a a/b", "d/a"),
            ("a/b", "a/b a/b/c", "a/ d/a/b"),
            ("a/", "a/ a/b d/a/b", "a d/a"),
            ("a/**", "a/ a/b a/b/c", "b/a"),
            ("**/a", "a d/e/a", "ab"),
            ("a/**/b", "a/b a/x/y/b", "a/ a/x"),
            ("**/a/b", "x/a/b", "a/x/a/b"),
            ("a/**b", "", "a/b a/xb"),
            ("/**", "", "a"),
            ("/*\n!/deploy", "a d/a", "deploy/ deploy/a"),
            ("d/\n!d/keep", "d/ d/a", "d/keep"),
            ("!d/keep\nd/", "d/keep", ""),
            ("a  \n#b\n\\#c", "a #c", "b #b"),
            ("\u{feff}a\r\n\r\nb\r\n", "a b", "c"),
            ("[", "", "["),
        ] {
            let parsed = Rules::parse(rules);
            assert!(
                left_out.split_whitespace().all(|path| ignored(&parsed, path)),
                "{rules:?} on {left_out}"
            );
            assert!(!kept.split_whitespace().any(|path| ignored(&parsed, path)), "{rules:?} on {kept}");
        }
    }

    #[test]
    fn comments_and_blank_lines_are_no_rules_but_a_malformed_line_is() {
        assert!(Rules::parse("# note\n \n").is_empty());
        assert!(!Rules::parse("[").is_empty());
    }
}
