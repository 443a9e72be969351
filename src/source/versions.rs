//! Ranges of versions, which must choose the tag that Flux chooses.
//!
//! The syntax is that of github.com/Masterminds/semver v3.5. The `semver` crate's own ranges differ:
//! they read `1.2.3` as `^1.2.3`, and refuse `>=1.0.0 <2.0.0`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use semver::{BuildMetadata, Prerelease, Version};

const MAX_RANGE_BYTES: usize = 512;

static HYPHENATED: LazyLock<Regex> = LazyLock::new(|| pattern(r"([^,\s]+)\s+-\s+([^,\s]+)"));
static FIRST_TERM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([=!<>~^]*)\s*([^,\s]+)\s*(,\s*)?"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRange {
    #[error("the range of versions is longer than {MAX_RANGE_BYTES} bytes")]
    TooLong,
    #[error("'{0}' is not a range of versions, such as '1.x' or '>=1.2.0 <2.0.0'")]
    Malformed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    text: String,
    /// A version must meet every term of one.
    alternatives: Vec<Vec<Term>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    operator: Operator,
    /// With 0 for the numbers that are not given.
    bound: Version,
    /// How many numbers are given: 2 for both `1.2` and `1.2.x`.
    given: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Equal,
    Unequal,
    Above,
    Below,
    AtLeast,
    AtMost,
    Tilde,
    Caret,
}

impl Range {
    /// The candidates with the highest version in the range, in their own order. Several can tie, as
    /// `v1.0.0` and `1.0.0+build` do. Tags that are no versions are skipped.
    pub fn highest<T>(&self, candidates: impl IntoIterator<Item = T>, tag: impl Fn(&T) -> &str) -> Vec<T> {
        let (mut best, mut winners) = (None, Vec::new());
        for candidate in candidates {
            let version = version_of(tag(&candidate)).filter(|version| self.admits(version));
            if version > best {
                (best, winners) = (version, vec![candidate]);
            } else if version.is_some() && version == best {
                winners.push(candidate);
            }
        }
        winners
    }

    /// A prerelease counts only for an alternative that itself names one.
    fn admits(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|terms| {
            (version.pre.is_empty() || terms.iter().any(|term| !term.bound.pre.is_empty()))
                && terms.iter().all(|term| term.admits(version))
        })
    }
}

impl FromStr for Range {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        if text.len() > MAX_RANGE_BYTES {
            return Err(InvalidRange::TooLong);
        }
        let alternatives = text.split("||").map(parse_terms).collect::<Option<_>>();
        Ok(Self {
            alternatives: alternatives.ok_or_else(|| InvalidRange::Malformed(text.into()))?,
            text: text.into(),
        })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn parse_terms(text: &str) -> Option<Vec<Term>> {
    let text = HYPHENATED.replace_all(text.trim(), ">=$1 <=$2");
    let (mut terms, mut rest) = (Vec::new(), &*text);
    loop {
        let found = FIRST_TERM.captures(rest)?;
        let (bound, given) = parse_version(&found[2], &["x", "X", "*"])?;
        terms.push(Term { operator: parse_operator(&found[1])?, bound, given });
        rest = &rest[found[0].len()..];
        if rest.is_empty() && found.get(3).is_none() {
            return Some(terms);
        }
    }
}

fn parse_operator(text: &str) -> Option<Operator> {
    Some(match text {
        "" | "=" => Operator::Equal,
        "!=" => Operator::Unequal,
        ">" => Operator::Above,
        "<" => Operator::Below,
        ">=" | "=>" => Operator::AtLeast,
        "<=" | "=<" => Operator::AtMost,
        "~" | "~>" => Operator::Tilde,
        "^" => Operator::Caret,
        _ => return None,
    })
}

/// Flux asks a tag for two dots, wherever they are: `1.2-rc.1` is `1.2.0-rc.1`, and `1.2` is no version.
fn version_of(tag: &str) -> Option<Version> {
    tag.matches('.').nth(1)?;
    Some(parse_version(tag, &[])?.0)
}

/// Also returns how many numbers come before a wildcard or the end. They may have leading zeros, as in
/// `2025.02.03`. Build metadata is dropped, since it has no say in the order.
fn parse_version(text: &str, wildcards: &[&str]) -> Option<(Version, usize)> {
    let (text, build) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
    let (core, prerelease) = split_suffix(text, '-')?;
    BuildMetadata::new(build).ok()?;
    let parts: Vec<_> = core.split('.').collect();
    let mut numbers = [0; 3];
    for (index, part) in parts.iter().enumerate() {
        *numbers.get_mut(index)? = if wildcards.contains(part) { 0 } else { part.parse().ok()? };
    }
    let given = parts.iter().take_while(|part| !wildcards.contains(part)).count();
    numbers[given..].fill(0);
    let pre = Prerelease::new(prerelease).ok()?;
    Some((Version { pre, ..Version::new(numbers[0], numbers[1], numbers[2]) }, given))
}

/// `None` if nothing follows the mark.
fn split_suffix(text: &str, mark: char) -> Option<(&str, &str)> {
    text.split_once(mark).map_or(Some((text, "")), |parts| (!parts.1.is_empty()).then_some(parts))
}

impl Term {
    fn admits(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let (theirs, ours) = (numbers(version), numbers(&self.bound));
        let by_first = |count: usize| theirs[..count].cmp(&ours[..count]);
        let (order, is_partial) = (version.cmp(&self.bound), matches!(self.given, 1 | 2));
        let shares_first = |count| order.is_ge() && by_first(count) == Ordering::Equal;
        match self.operator {
            Operator::Equal if self.given == 3 => order.is_eq(),
            Operator::Equal | Operator::Tilde if !is_partial && ours == [0; 3] => order.is_ge(),
            Operator::Equal | Operator::Tilde => shares_first(self.given.min(2)),
            Operator::Unequal if is_partial => {
                by_first(self.given).is_ne() || (self.given == 2 && version.pre != self.bound.pre)
            }
            Operator::Unequal => order.is_ne(),
            Operator::Above if is_partial => by_first(self.given).is_gt(),
            Operator::Above => order.is_gt(),
            Operator::Below => order.is_lt(),
            Operator::AtLeast => order.is_ge(),
            Operator::AtMost if self.given == 3 => order.is_le(),
            Operator::AtMost => by_first(if self.given == 1 { 1 } else { 2 }).is_le(),
            Operator::Caret => {
                let last_fixed = (0..3).find(|&index| ours[index] > 0 || index + 1 == self.given);
                shares_first(last_fixed.map_or(3, |index| index + 1))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn highest<'a>(range: &str, tags: &'a str) -> Vec<&'a str> {
        range.parse::<Range>().unwrap().highest(tags.split(' '), |tag| tag)
    }

    /// The marks are the answers of Masterminds/semver v3.5.0.
    #[test]
    fn ranges_admit_what_flux_admits() {
        let versions = "0.0.0 0.0.3 0.2.0 0.2.5 1.0.0 1.2.0-rc.1 1.2.0 1.2.3 1.3.0 2.0.0-0 2.0.0";
        for (range, expected) in [
            ("1.2.3", ".......x..."),
            ("=v1.2", "......xx..."),
            ("1.x", "....x.xxx.."),
            ("*", "xxxxx.xxx.x"),
            ("*-0", "xxxxxxxxxxx"),
            ("!=1.2.3", "xxxxx.x.x.x"),
            ("!=1.2", "xxxxx...x.x"),
            ("!=1.2-0", "xxxxxxxxxxx"),
            ("!=1", "xxxx......x"),
            ("!=*", ".xxxx.xxx.x"),
            (">1.2.0", ".......xx.x"),
            (">1.2", "........x.x"),
            (">1", "..........x"),
            (">*", ".xxxx.xxx.x"),
            ("<1.2", "xxxxx......"),
            ("=>1.2", "......xxx.x"),
            ("<=1.2.0", "xxxxx.x...."),
            ("=<1.2", "xxxxx.xx..."),
            ("<=1", "xxxxx.xxx.."),
            ("<=*", "xx........."),
            ("~1.2.3", ".......x..."),
            ("~>1", "....x.xxx.."),
            ("~0.0.0", "xxxxx.xxx.x"),
            ("~0.0", "xx........."),
            ("^1.2.3", ".......xx.."),
            ("^0.2.1", "...x......."),
            ("^0.0.3", ".x........."),
            ("^0.0", "xx........."),
            ("^0", "xxxx......."),
            ("^*", "x.........."),
            (">=1.0.0 <2.0.0", "....x.xxx.."),
            (">= 1.0.0-0, < 2", "....xxxxxx."),
            ("1.0 - 1.2", "....x.xx..."),
            ("0.2.x || >=2.0.0-0", "..xx.....xx"),
            ("01.02.03+b", ".......x..."),
        ] {
            let mark = |version| if highest(range, version).is_empty() { '.' } else { 'x' };
            assert_eq!(versions.split(' ').map(mark).collect::<String>(), expected, "{range}");
        }
    }

    #[test]
    fn malformed_ranges_are_refused() {
        for range in
            ["", "1 ||", "latest", ">=1<2", "1,,2", "1,", "1.2.3.4", "1.2.3-01", "1.2xx", "1-", "<>1"]
        {
            assert_eq!(range.parse::<Range>(), Err(InvalidRange::Malformed(range.into())));
        }
        assert_eq!("1 ".repeat(300).parse::<Range>(), Err(InvalidRange::TooLong));
    }

    #[test]
    fn the_highest_tags_are_found_by_number_and_other_tags_are_skipped() {
        assert_eq!(
            highest("*", "1.9.0 latest v1.10.0 2.0 3 1.10.0+b 1.x.0 2.0.0-rc.1"),
            ["v1.10.0", "1.10.0+b"]
        );
        assert_eq!(highest(">=2025.0.0-0", "2025.02.03-rc.9 2025.02.03-rc.10"), ["2025.02.03-rc.10"]);
        assert_eq!(highest("2.x", "1.0.0 latest"), [""; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_makes_it_panic(range in "[0-9vx*.,+~^<>=!| é-]{0,16}", tag in "[0-9v.+aé-]{0,10}") {
            if let Ok(range) = range.parse::<Range>() {
                prop_assert!(range.highest([tag], |tag| tag).len() <= 1);
            }
        }

        /// Cargo's ranges mean the same, for releases and wherever an operator is written out.
        #[test]
        fn it_agrees_with_cargo_on_the_syntax_that_they_share(
            range in r"(=|>|>=|<|<=|~|\^)([1-3](\.[0-3]){0,2}|0(\.[0-3])?|0\.[0-3]\.[1-3])",
            tag in r"[0-3]\.[0-3]\.[0-3]",
        ) {
            let expected = semver::VersionReq::parse(&range).unwrap().matches(&tag.parse().unwrap());
            prop_assert_eq!(highest(&range, &tag).len() == 1, expected);
        }
    }
}
