//! Go's regular expressions. Most patterns are plain names, and those are not compiled.

use regex::Regex;

use super::error::{Result, invalid};

pub enum Pattern {
    Any,
    /// The whole text, with `.` for any one character.
    Whole(String),
    /// The same, with `.*` for any text and `|` between choices.
    Choices(String),
    Part(String),
    Regex(Regex),
}

impl Pattern {
    /// Must match the whole text. The empty pattern matches everything.
    pub fn whole(pattern: &str) -> Result<Self> {
        match pattern {
            "" => Ok(Self::Any),
            _ if is_plain(pattern) => Ok(Self::Whole(pattern.into())),
            _ if let Some(choices) = plain_choices(pattern) => Ok(Self::Choices(choices.into())),
            _ => compile(pattern, "^(?:", ")$").map(Self::Regex),
        }
    }

    pub fn anywhere(pattern: &str) -> Result<Self> {
        if is_plain(pattern) && !pattern.contains('.') {
            return Ok(Self::Part(pattern.into()));
        }
        compile(pattern, "", "").map(Self::Regex)
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Whole(pattern) => strip_plain(pattern, text) == Some(""),
            Self::Choices(choices) => {
                !text.contains('\n') && choices.split('|').any(|choice| matches_choice(choice, text))
            }
            Self::Part(part) => text.contains(part.as_str()),
            Self::Regex(regex) => regex.is_match(text),
        }
    }

    /// What every match starts with, for a name such as `widgets.example.com` whose dots match anything.
    pub fn start(&self) -> Option<&str> {
        let Self::Whole(text) = self else { return None };
        Some(text.split_once('.')?.0).filter(|start| !start.is_empty())
    }

    /// The only text that matches, if there is just one.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Whole(text) if !text.contains('.') => Some(text),
            _ => None,
        }
    }
}

/// Whether nothing but `.` has a special meaning in the pattern.
pub fn is_plain(pattern: &str) -> bool {
    !pattern.contains(['\\', '+', '*', '?', '(', ')', '|', '[', '{', '^', '$'])
}

/// The choices of a pattern such as `(web-.*|api)`.
fn plain_choices(pattern: &str) -> Option<&str> {
    let choices = pattern.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(pattern);
    let is_choice = |choice: &str| !choice.contains('\n') && choice.split(".*").all(is_plain);
    choices.split('|').all(is_choice).then_some(choices)
}

/// `text` is one line.
fn matches_choice(choice: &str, text: &str) -> bool {
    fn tails(text: &str) -> impl Iterator<Item = &str> {
        text.char_indices().map(|(at, _)| &text[at..]).chain([""])
    }
    let mut parts = choice.split(".*").peekable();
    let mut rest = parts.next().and_then(|first| strip_plain(first, text));
    while let (Some(part), Some(text)) = (parts.next(), rest) {
        let is_last = parts.peek().is_none();
        rest =
            tails(text).filter_map(|tail| strip_plain(part, tail)).find(|rest| !is_last || rest.is_empty());
    }
    rest == Some("")
}

/// What follows a match of a plain pattern at the start of `text`.
pub fn strip_plain<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    let mut rest = text.chars();
    let fits = |wanted| rest.next().is_some_and(|found| found == wanted || (wanted == '.' && found != '\n'));
    pattern.chars().all(fits).then_some(rest.as_str())
}

/// `before` and `after` are in the syntax of the `regex` crate.
pub fn compile(pattern: &str, before: &str, after: &str) -> Result<Regex> {
    Regex::new(&[before, &translate(pattern), after].concat())
        .map_err(|_| invalid(format!("`{pattern}` is not a valid regular expression")))
}

/// In Go, `\d`, `\w`, `\s` and `\b` are ASCII, `\Q…\E` quotes, and fewer characters are operators.
fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    let mut in_class = false;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '\\' => rest = translate_escape(rest, &mut out),
            '[' if !in_class => {
                let negated = rest.starts_with('^');
                let start = usize::from(negated) + usize::from(rest[usize::from(negated)..].starts_with(']'));
                out.extend(["[", &rest[..start]]);
                (in_class, rest) = (true, &rest[start..]);
            }
            '[' if rest.starts_with(':') && rest.contains(":]") => {
                let (name, tail) = rest.split_once(":]").unwrap_or_default();
                out.extend(["[", name, ":]"]);
                rest = tail;
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '{' if !in_class && !starts_with_count(rest) => out.push_str(r"\{"),
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
    }
    out
}

fn translate_escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let mut chars = text.chars();
    let (escaped, rest) = (chars.next(), chars.as_str());
    match escaped {
        Some('Q') => {
            let (quoted, tail) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out.push_str(&regex::escape(quoted));
            return tail;
        }
        Some('p' | 'P' | 'x') if rest.starts_with('{') => {
            let end = text.find('}').map_or(text.len(), |at| at + 1);
            out.extend(["\\", &text[..end]]);
            return &text[end..];
        }
        Some('d') => out.push_str("[0-9]"),
        Some('D') => out.push_str("[^0-9]"),
        Some('w') => out.push_str("[0-9A-Za-z_]"),
        Some('W') => out.push_str("[^0-9A-Za-z_]"),
        Some('s') => out.push_str(r"[\t\n\f\r ]"),
        Some('S') => out.push_str(r"[^\t\n\f\r ]"),
        Some('b') => out.push_str(r"(?-u:\b)"),
        Some(c @ ('<' | '>')) => out.push(c),
        other => out.extend(['\\'].into_iter().chain(other)),
    }
    rest
}

/// Whether `text` continues a `{` as `3}`, `3,}` or `3,5}`.
fn starts_with_count(text: &str) -> bool {
    let after_digits = |text: &str| text.len() - text.trim_start_matches(|c: char| c.is_ascii_digit()).len();
    let rest = &text[after_digits(text)..];
    let end = rest.strip_prefix(',').map_or(rest, |most| &most[after_digits(most)..]);
    rest.len() < text.len() && end.starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, text, matches) in [
            ("a.c", "abc", true),
            ("a.c", "abcd", false),
            ("a|b", "ab", false),
            (r"web-\d+", "web-12", true),
            (r"\d", "٣", false),
            (r"[\w-]+", "a-b", true),
            (r"\Qa+b\E.", "a+bc", true),
            ("a{", "a{", true),
            ("a{,2}", "a{,2}", true),
            ("a{2}", "aa", true),
            ("[a[]", "[", true),
            ("[a&&b]", "&", true),
            ("[]a]", "]", true),
            ("[[:digit:]]x", "1x", true),
            (r"\<a", "<a", true),
        ] {
            assert_eq!(Pattern::whole(pattern).unwrap().matches(text), matches, "{pattern} on {text}");
        }
    }

    #[test]
    fn a_pattern_that_is_not_compiled_matches_what_the_compiled_one_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |pieces: &[&'static str], most| -> String {
            (0..random.usize(1..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        };
        let mut tried = 0;
        for _ in 0..400 {
            let pattern = draw(&["a", "b", "é", ".", ".*", ".*", "|", "(", ")", "*"], 5);
            let Ok(own @ Pattern::Choices(_)) = Pattern::whole(&pattern) else { continue };
            let compiled = compile(&pattern, "^(?:", ")$").unwrap();
            for text in (0..20).map(|_| draw(&["", "a", "a", "b", "é", "\n"], 4)) {
                assert_eq!(own.matches(&text), compiled.is_match(&text), "{pattern} on {text:?}");
            }
            tried += 1;
        }
        assert!(tried > 50, "{tried}");
    }
}
