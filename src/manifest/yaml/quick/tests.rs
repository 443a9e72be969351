//! libyaml is the reference.

use super::super::parse::read_with_libyaml;
use super::super::{Dialect, Limits};

const SAMPLE: &str = r#"---
# A comment.
kind: Sample  # Another.
"quoted key": 'it''s'
empty:
numbers: [1, -2.5, 0x1f, ~, two words, 'a', {b: [c], "d": {}}]
address: http://example.com/a#b
folded: one
  two

  - three
list:
- a
-
- - b
  - c: é
    d:
      - "x\ty\u00e9 \
        \ z \"

        end"
-   e: |
      line
        deeper

      # text
  # A comment.
    f: >-
      one
      two

       three
      four
last:
  'multi
  line'
kept: |+
  text

"#;

/// Whether the quick reader took the text. If it did, it agrees with libyaml.
fn is_taken(text: &[u8]) -> bool {
    let Some(quick) = super::parse(text, 1, Limits::default()) else { return false };
    let reference = read_with_libyaml(text, 1, Dialect::Resource, Limits::default());
    let reference = reference.map(|document| document.map(|document| (document.root, document.line)));
    assert_eq!(Ok(Some((quick.root, quick.line))), reference, "{}", String::from_utf8_lossy(text));
    true
}

#[test]
fn ordinary_yaml_is_read_as_libyaml_reads_it() {
    assert!(is_taken(SAMPLE.as_bytes()));
}

/// A few lines of `text`, with a few bytes changed.
fn damaged(text: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const PIECES: [&str; 40] = [
        "", " ", "  ", "\n", "\n\n", "\n ", "\n  ", "\n    ", "-", "- ", ":", ": ", ":\n", "#", " #", "\"",
        "'", "\\", "\\u", "[", "]", "{", "}", ",", "|", "|\n", ">\n", "+", "?", "&a ", "*a", "!", "<<",
        "---", "\n...\n", "%", "\t", "\r", "\u{85}", "é",
    ];
    let lines = Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n'));
    let first = random.usize(..lines.len());
    let mut text = lines[first..lines.len().min(first + random.usize(1..20))].concat();
    for _ in 0..random.usize(..4) {
        let start = random.usize(..=text.len());
        let end = text.len().min(start + [0, 0, 1, 2, 30][random.usize(..5)]);
        text.splice(start..end, PIECES[random.usize(..PIECES.len())].bytes());
    }
    text
}

#[test]
fn damaged_yaml_is_read_as_libyaml_reads_it_or_left_to_libyaml() {
    let mut random = fastrand::Rng::with_seed(1);
    let taken = (0..30_000).filter(|_| is_taken(&damaged(SAMPLE.as_bytes(), &mut random))).count();
    assert!(taken > 3000, "{taken}");
}
