//! The copy operations of an ArtifactGenerator, as Flux's source-watcher does them.

use std::collections::BTreeMap;

use gix::glob::wildmatch;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::manifest::{EntryKind, FileTree, yaml};
use crate::sandbox::repository::files::{File, Files, ancestors, clean, documents, file_name, join};
use crate::sandbox::{items, text};

pub const GROUP: &str = "source.extensions.fluxcd.io";
const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', ']'];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Output {
    pub name: String,
    pub copy: Vec<Operation>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Operation {
    from: String,
    to: String,
    exclude: Vec<String>,
    pub strategy: String,
}

/// Splits `@alias/path`.
pub fn aliased(reference: &str) -> (&str, &str) {
    reference.trim_start_matches('@').split_once('/').unwrap_or((reference, ""))
}

/// The artifacts of a generator. With a `pathPattern`, each stands once for every folder of `matched` that fits.
pub fn outputs(spec: &Value, matched: Option<&Files>) -> Vec<Output> {
    let declared = Vec::from_iter(items(&spec["artifacts"]).iter().flat_map(Output::deserialize));
    let (_, pattern) = aliased(text(&spec["pathPattern"]));
    if pattern.is_empty() {
        return declared;
    }
    let pattern = regex::escape(pattern).replace(r"\{", "(?P<").replace(r"\}", ">[^/]+)");
    let (Ok(pattern), Some(files)) = (Regex::new(&format!("^{pattern}$")), matched) else {
        return Vec::new();
    };
    let folders =
        std::collections::BTreeSet::from_iter(files.by_path.keys().flat_map(|path| ancestors(path)));
    let mut outputs = Vec::new();
    for captures in folders.into_iter().filter_map(|folder| pattern.captures(folder)) {
        let fill = |template: &str| {
            let names = pattern.capture_names().flatten();
            names
                .fold(template.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), &captures[name]))
        };
        outputs.extend(declared.iter().map(|output| {
            let copy = output.copy.iter().map(|it| Operation {
                from: fill(&it.from),
                to: fill(&it.to),
                ..it.clone()
            });
            Output { name: fill(&output.name).to_lowercase(), copy: copy.collect() }
        }));
    }
    outputs
}

impl Output {
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.copy.iter().map(|operation| aliased(&operation.from).0)
    }

    pub fn generate(&self, sources: &BTreeMap<&str, &Files>) -> Result<Files, String> {
        let mut staged = BTreeMap::new();
        for operation in &self.copy {
            let (alias, pattern) = aliased(&operation.from);
            let source =
                sources.get(alias).ok_or_else(|| format!("there is no source with the alias {alias}"));
            (source.and_then(|source| operation.run(source, pattern, &mut staged)))
                .map_err(|cause| format!("cannot copy from \"{}\": {cause}", operation.from))?;
        }
        Ok(Files::new(staged))
    }
}

impl Operation {
    fn run(&self, source: &Files, pattern: &str, staged: &mut BTreeMap<String, File>) -> Result<(), String> {
        let to = clean(self.to.strip_prefix("@artifact/").ok_or("`to` must start with @artifact/")?);
        if !pattern.contains(GLOB_CHARACTERS) {
            let path = clean(pattern);
            let is_folder = source.kind(&path).ok_or("it does not exist")? == EntryKind::Directory;
            let goes_inside = is_folder
                || self.to.ends_with('/')
                || staged.keys().any(|staged| ancestors(staged).any(|folder| folder == to));
            let target = if goes_inside { join(&to, file_name(&path)) } else { to };
            return self.copy(source, &path, if is_folder { &path } else { "" }, &target, staged);
        }
        let steps = pattern.split('/').take_while(|step| !step.contains(GLOB_CHARACTERS));
        let base = clean(&Vec::from_iter(steps).join("/"));
        let mut matches = matches(source, pattern);
        matches.retain(|path| !self.excludes(path, &base));
        if matches.is_empty() {
            return Err("no file matches".into());
        }
        let dropped = pattern.strip_suffix("**").filter(|start| start.ends_with('/')).unwrap_or_default();
        matches.iter().try_for_each(|path| {
            self.copy(source, path, &base, &join(&to, path.strip_prefix(dropped).unwrap_or(path)), staged)
        })
    }

    /// Copies a file or a folder. Exclusions count from the root and from `base`.
    fn copy(
        &self,
        source: &Files,
        path: &str,
        base: &str,
        target: &str,
        staged: &mut BTreeMap<String, File>,
    ) -> Result<(), String> {
        if let Some(file) = source.by_path.get(path).filter(|_| !self.excludes(path, base)) {
            let earlier = staged.get(target).filter(|_| self.strategy == "Merge");
            let file = earlier.map_or_else(|| Ok(file.clone()), |earlier| merged(earlier, file));
            staged.insert(target.into(), file.map_err(|error| format!("cannot merge {path}: {error}"))?);
        }
        for (inner, file) in source.below(path) {
            let mut way = ancestors(inner).skip(1).chain([inner]);
            if !way.any(|step| self.excludes(&join(path, step), base)) {
                staged.insert(join(target, inner), file.clone());
            }
        }
        Ok(())
    }

    fn excludes(&self, path: &str, base: &str) -> bool {
        let from_base = path.strip_prefix(base).and_then(|rest| rest.strip_prefix('/'));
        self.exclude.iter().flat_map(|pattern| alternatives(pattern)).any(|pattern| {
            let name = Some(file_name(path)).filter(|_| !pattern.contains('/'));
            [Some(path), from_base, name].into_iter().flatten().any(|path| fits(&pattern, path))
        })
    }
}

/// The files and folders that fit, step by step: here `**` is no more than `*`.
fn matches(source: &Files, pattern: &str) -> Vec<String> {
    clean(pattern).split('/').fold(vec![String::new()], |folders, step| {
        let inside = |folder: &String| {
            let entries = source.list(folder).unwrap_or_default().into_iter();
            Vec::from_iter(entries.filter(|(name, _)| fits(step, name)).map(|(name, _)| join(folder, &name)))
        };
        folders.iter().flat_map(inside).collect()
    })
}

fn fits(pattern: &str, path: &str) -> bool {
    wildmatch(pattern.into(), path.into(), wildmatch::Mode::NO_MATCH_SLASH_LITERAL)
}

/// Spells out `{a,b}`.
fn alternatives(pattern: &str) -> Vec<String> {
    const MOST: usize = 1000;
    let group = pattern.split_once('}').and_then(|(start, end)| Some((start.rsplit_once('{')?, end)));
    let Some(((start, choices), end)) = group else { return vec![pattern.into()] };
    let ends = alternatives(end);
    let spelt =
        choices.split(',').flat_map(|choice| ends.iter().map(move |end| format!("{start}{choice}{end}")));
    spelt.take(MOST).collect()
}

/// As Helm merges values: maps by key, and all else is replaced.
fn merged(earlier: &File, later: &File) -> Result<File, yaml::Error> {
    fn merge(base: &mut Value, overlay: Value) {
        match (base, overlay) {
            (Value::Object(base), Value::Object(overlay)) => {
                overlay
                    .into_iter()
                    .for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
            }
            (base, overlay) => *base = overlay,
        }
    }
    let mut values = Value::Object(Map::new());
    for document in [documents(&earlier.content)?, documents(&later.content)?].concat() {
        merge(&mut values, document);
    }
    Ok(File { content: yaml::to_string(&values)?.into(), origin: None, with_remote_bases: None })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn source() -> Files {
        Files::of(&[
            ("apps/a/x.yaml", "m: {a: 1, b: 1}"),
            ("apps/a/n.md", ""),
            ("apps/B/x.yaml", "m: {b: 2}"),
        ])
    }

    fn generate(copy: Value) -> Result<Files, String> {
        let output = outputs(&json!({"artifacts": [{"name": "out", "copy": copy}]}), None).remove(0);
        output.generate(&[("r", &source())].into())
    }

    #[test]
    fn copies_go_where_cp_would_put_them() {
        for (from, to, exclude, expected) in [
            ("apps/a/**", "base/", "", "base/n.md base/x.yaml"),
            ("apps/a/", "base/", "*.{md,txt}", "base/a/x.yaml"),
            ("apps/**", "", "a", "B/x.yaml"),
            ("apps/*/x.yaml", "", "apps/B/**", "apps/a/x.yaml"),
            ("apps/a/x.yaml", "y.yaml", "", "y.yaml"),
            ("apps/a/x.yaml", "y/", "", "y/x.yaml"),
            ("apps/c", "", "", "cannot copy from \"@r/apps/c\": it does not exist"),
            ("apps/*.txt", "", "", "cannot copy from \"@r/apps/*.txt\": no file matches"),
        ] {
            let copy = json!([{"from": format!("@r/{from}"), "to": format!("@artifact/{to}"), "exclude": [exclude]}]);
            let paths = generate(copy).map(|files| Vec::from_iter(files.by_path.into_keys()).join(" "));
            assert_eq!(paths.unwrap_or_else(|error| error), expected);
        }
    }

    #[test]
    fn a_merge_keeps_the_keys_that_the_later_file_lacks() {
        let copy = |from| json!({"from": from, "to": "@artifact/x.yaml", "strategy": "Merge"});
        let files = generate(json!([copy("@r/apps/a/x.yaml"), copy("@r/apps/B/x.yaml")])).unwrap();
        assert_eq!(files.read("x.yaml").unwrap(), b"m:\n  a: 1\n  b: 2\n");
    }

    #[test]
    fn a_path_pattern_gives_an_artifact_for_each_folder() {
        let artifact =
            json!({"name": "app-{app}", "copy": [{"from": "@r/apps/{app}/**", "to": "@artifact/"}]});
        let outputs =
            outputs(&json!({"pathPattern": "@r/apps/{app}", "artifacts": [artifact]}), Some(&source()));
        let found = Vec::from_iter(outputs.iter().map(|it| (&*it.name, &*it.copy[0].from)));
        assert_eq!(found, [("app-b", "@r/apps/B/**"), ("app-a", "@r/apps/a/**")]);
    }
}
