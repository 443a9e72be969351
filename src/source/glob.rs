//! A pattern for one file name, in the syntax of Go's `filepath.Match`.
//!
//! Flux matches ignore rules that way. Git's own matcher would select other files: there `[!a]`
//! negates, `[[:digit:]]` is a class and `?` stands for a byte.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

#[derive(Debug)]
enum Token {
    Literal(char),
    AnyCharacter,
    AnyRun,
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

#[derive(Debug)]
pub(super) struct Glob(Vec<Token>);

impl Glob {
    /// `None` if the pattern is malformed.
    pub fn parse(pattern: &str) -> Option<Self> {
        let mut rest = pattern.chars().peekable();
        let mut tokens = Vec::new();
        while let Some(character) = rest.next() {
            tokens.push(match character {
                '*' => Token::AnyRun,
                '?' => Token::AnyCharacter,
                '[' => parse_class(&mut rest)?,
                '\\' => Token::Literal(rest.next()?),
                literal => Token::Literal(literal),
            });
        }
        Some(Self(tokens))
    }

    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (self.0.iter(), name.chars());
        // Only the latest `*` ever needs to take more, which keeps this from being exponential.
        let mut after_run = None;
        loop {
            match tokens.next() {
                Some(Token::AnyRun) => after_run = Some((tokens.clone(), rest.clone())),
                Some(token) if rest.next().is_some_and(|character| token.accepts(character)) => {}
                None if rest.as_str().is_empty() => return true,
                _ => {
                    let Some((run_tokens, run_rest)) = &mut after_run else { return false };
                    if run_rest.next().is_none() {
                        return false;
                    }
                    (tokens, rest) = (run_tokens.clone(), run_rest.clone());
                }
            }
        }
    }
}

impl Token {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Literal(literal) => *literal == character,
            Self::AnyCharacter | Self::AnyRun => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|range| range.contains(&character)) != *negated
            }
        }
    }
}

fn parse_class(rest: &mut Peekable<Chars>) -> Option<Token> {
    let member = |rest: &mut Peekable<Chars>| match rest.next()? {
        '-' | ']' => None,
        '\\' => rest.next(),
        character => Some(character),
    };
    let negated = rest.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    while ranges.is_empty() || rest.next_if_eq(&']').is_none() {
        let low = member(rest)?;
        let high = if rest.next_if_eq(&'-').is_some() { member(rest)? } else { low };
        ranges.push(low..=high);
    }
    Some(Token::Class { negated, ranges })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn classes_and_escapes_follow_go_and_not_git() {
        for (pattern, name, expected) in [
            ("[a-c]x", "bx", true),
            ("[^a]", "b", true),
            ("[!a]", "b", false),
            ("[!a]", "!", true),
            ("[[:digit:]]", "1", false),
            ("[\\]]", "]", true),
            ("?", "é", true),
            ("\\*", "a", false),
            ("\\#a", "#a", true),
            ("{a,b}", "a", false),
        ] {
            assert_eq!(Glob::parse(pattern).unwrap().matches(name), expected, "{pattern} on {name}");
        }
        for malformed in ["[", "[]", "[a", "[a-]", "[-a]", "a\\"] {
            assert!(Glob::parse(malformed).is_none(), "{malformed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn wildcards_agree_with_a_regular_expression(pattern in "[ab*?]{0,6}", name in "[abé]{0,6}") {
            let expression = format!("^{}$", pattern.replace('?', ".").replace('*', ".*"));
            let expected = regex::Regex::new(&expression).unwrap().is_match(&name);
            prop_assert_eq!(Glob::parse(&pattern).unwrap().matches(&name), expected);
        }
    }
}
