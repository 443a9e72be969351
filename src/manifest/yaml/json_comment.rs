//! Finds the JSON comment that belongs to a map or list. libyaml skips comments, so they are read
//! from the text between its events.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::JsonComment;

pub struct Finder<'a> {
    text: &'a [u8],
    /// The last scalar, alias or bracket.
    last: Range<usize>,
    /// Where the one before it ended.
    before_last: usize,
}

impl<'a> Finder<'a> {
    /// `None` for the usual text, in which no comment starts like a JSON object.
    pub fn new(text: &'a [u8]) -> Option<Self> {
        let starts_object = |at: usize| text[at + 1..].iter().find(|&&byte| byte != b' ') == Some(&b'{');
        memchr::memchr_iter(b'#', text).any(starts_object).then_some(Self {
            text,
            last: 0..0,
            before_last: 0,
        })
    }

    pub fn pass(&mut self, token: Range<usize>) {
        if !token.is_empty() {
            self.before_last = std::mem::replace(&mut self.last, token).end;
        }
    }

    /// For a value whose key was the last token.
    pub fn at_key(&self) -> Option<Arc<JsonComment>> {
        let beside = self.after(self.last.end).strip_prefix(b":").map(<[u8]>::trim_ascii_start);
        let comment = beside.filter(|rest| rest.starts_with(b"#"));
        parse(comment.or_else(|| self.above(self.before_last..self.last.start, b""))?, true)
    }

    /// For an item of a list.
    pub fn above_item(&self, start: usize) -> Option<Arc<JsonComment>> {
        parse(self.above(self.last.end..start, b"-")?, false)
    }

    /// For a map or list whose closing bracket was the last token.
    pub fn after_bracket(&self) -> Option<Arc<JsonComment>> {
        parse(self.after(self.last.end), false)
    }

    /// What follows `at` on its line, if that can be a comment or lead to one.
    fn after(&self, at: usize) -> &'a [u8] {
        let rest = self.text.get(at..).unwrap_or_default();
        let start = rest.iter().position(|byte| !b" \t:".contains(byte)).filter(|&start| rest[start] == b'#');
        start.map_or(&[], |_| rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())].trim_ascii())
    }

    /// The comment line above the last line of `gap`, which must hold only `indicator`. Several
    /// lines make one comment, and that is never JSON.
    fn above(&self, gap: Range<usize>, indicator: &[u8]) -> Option<&'a [u8]> {
        let starts_a_line = gap.start == 0 || self.text.get(gap.start - 1) == Some(&b'\n');
        let mut lines: Vec<_> =
            self.text.get(gap)?.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
        lines.pop().filter(|own| *own == indicator)?;
        match lines.get(usize::from(!starts_a_line)..)? {
            [.., [b'#', ..], _] => None,
            lines => lines.last().copied(),
        }
    }
}

fn parse(comment: &[u8], is_at_key: bool) -> Option<Arc<JsonComment>> {
    let value: Value = serde_json::from_slice(comment.strip_prefix(b"#")?).ok()?;
    value
        .as_object()
        .is_some_and(|fields| !fields.is_empty())
        .then(|| Arc::new(JsonComment { value, is_at_key }))
}
