//! Lists in messages, which must stay short however long the list is.

use std::fmt::Display;

/// Joins the first `most` items, and counts the rest.
pub fn abridged(items: impl IntoIterator<Item: Display>, most: usize, separator: &str) -> String {
    let mut items = items.into_iter();
    let mut parts = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string()));
    parts.extend(Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")));
    parts.join(separator)
}

/// The start of a text that someone else wrote, on one line.
pub fn clipped(text: &str) -> String {
    const MOST_BYTES: usize = 600;
    let (text, end) = (text.trim(), if text.trim().len() > MOST_BYTES { "..." } else { "" });
    text[..text.floor_char_boundary(MOST_BYTES)].replace('\n', " ") + end
}
