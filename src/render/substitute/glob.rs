//! The patterns of `${v#glob}` and `${v%glob}`: `*`, `?`, `[…]` and `\`, with no meaning for `/`.

use std::iter::Peekable;
use std::str::Chars;

enum Step {
    Star,
    One { ranges: Vec<(char, char)>, negated: bool },
}

/// The lengths of the non-empty prefixes of `text` that match, shortest first. A malformed pattern
/// matches nothing.
pub fn matching_prefixes(pattern: &str, text: &str) -> Vec<usize> {
    let Some(steps) = parse(pattern) else { return Vec::new() };
    // Follows every way to match at once, so no pattern can make it backtrack.
    let mut reached = vec![false; steps.len() + 1];
    reached[0] = true;
    skip_stars(&steps, &mut reached);
    let mut lengths = Vec::new();
    for (at, c) in text.char_indices() {
        for (index, step) in steps.iter().enumerate().rev() {
            let is_here = reached[index];
            if index + 1 == steps.len() {
                reached[index + 1] = false;
            }
            if let Step::One { ranges, negated } = step {
                let is_listed = ranges.iter().any(|&(low, high)| (low..=high).contains(&c));
                reached[index + 1] |= is_here && is_listed != *negated;
                reached[index] = false;
            }
        }
        skip_stars(&steps, &mut reached);
        if !steps.is_empty() && reached[steps.len()] {
            lengths.push(at + c.len_utf8());
        }
    }
    lengths
}

fn skip_stars(steps: &[Step], reached: &mut [bool]) {
    for (index, step) in steps.iter().enumerate() {
        reached[index + 1] |= reached[index] && matches!(step, Step::Star);
    }
}

fn parse(pattern: &str) -> Option<Vec<Step>> {
    let (mut chars, mut steps) = (pattern.chars().peekable(), Vec::new());
    let just = |c| Step::One { ranges: vec![(c, c)], negated: false };
    while let Some(c) = chars.next() {
        steps.push(match c {
            '*' => Step::Star,
            '?' => Step::One { ranges: Vec::new(), negated: true },
            '[' => class(&mut chars)?,
            '\\' => just(chars.next()?),
            _ => just(c),
        });
    }
    Some(steps)
}

fn class(chars: &mut Peekable<Chars>) -> Option<Step> {
    fn member(chars: &mut Peekable<Chars>) -> Option<char> {
        match chars.next()? {
            '-' | ']' => None,
            '\\' => chars.next(),
            c => Some(c),
        }
    }
    let (negated, mut ranges) = (chars.next_if_eq(&'^').is_some(), Vec::new());
    while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
        let low = member(chars)?;
        ranges.push((low, if chars.next_if_eq(&'-').is_some() { member(chars)? } else { low }));
    }
    Some(Step::One { ranges, negated })
}
