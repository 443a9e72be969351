//! What a scalar means.
//!
//! kustomize prints each object as YAML, reads that back, writes JSON and reads that as YAML once
//! more. The functions here give the result of that chain without running it.

use std::borrow::Cow;

use base64::Engine;

use super::{Dialect, Error, Scalar, Style, Tag, style, timestamp};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Resolved<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Timestamp(String),
    Str(Cow<'a, str>),
}

impl Resolved<'_> {
    fn tag(&self) -> Tag {
        match self {
            Self::Null => Tag::Null,
            Self::Bool(_) => Tag::Bool,
            Self::Int(_) => Tag::Int,
            Self::Float(_) => Tag::Float,
            Self::Timestamp(_) => Tag::Timestamp,
            Self::Str(_) => Tag::Str,
        }
    }
}

pub(super) fn implied_tag(text: &str) -> Tag {
    plain(text, Dialect::Resource).tag()
}

/// Whether YAML 1.1 reads `text` as a string when it has no quotes.
pub fn is_string_in_yaml_11(text: &str) -> bool {
    matches!(plain(text, Dialect::Yaml11), Resolved::Str(_))
}

fn plain(text: &str, dialect: Dialect) -> Resolved<'_> {
    let old = dialect == Dialect::Yaml11;
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Resolved::Null,
        "true" | "True" | "TRUE" => Resolved::Bool(true),
        "false" | "False" | "FALSE" => Resolved::Bool(false),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if old => Resolved::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if old => Resolved::Bool(false),
        _ if matches!(text.as_bytes()[0], b'0'..=b'9' | b'+' | b'-' | b'.') => {
            numeric(text, dialect).unwrap_or(Resolved::Str(text.into()))
        }
        _ => Resolved::Str(text.into()),
    }
}

fn numeric(text: &str, dialect: Dialect) -> Option<Resolved<'static>> {
    match text {
        ".nan" | ".NaN" | ".NAN" => return Some(Resolved::Float(f64::NAN)),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => {
            return Some(Resolved::Float(f64::INFINITY));
        }
        "-.inf" | "-.Inf" | "-.INF" => return Some(Resolved::Float(f64::NEG_INFINITY)),
        _ => {}
    }
    if let Some(time) = timestamp::normalize(text) {
        return Some(Resolved::Timestamp(time));
    }
    // After a leading point, Go takes an underscore only between two digits.
    let joins_digits = |(at, _)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    if text.starts_with('.') && !text.match_indices('_').all(joins_digits) {
        return None;
    }
    let digits = if text.contains('_') { Cow::Owned(text.replace('_', "")) } else { Cow::Borrowed(text) };
    let float = || digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Resolved::Float);
    integer(&digits, dialect).map(Resolved::Int).or_else(float)
}

fn integer(text: &str, dialect: Dialect) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        let takes_inner_sign =
            text.starts_with("0b") || (text.starts_with("0o") && dialect == Dialect::Resource);
        return i64::from_str_radix(digits, radix).ok().filter(|_| takes_inner_sign).map(i128::from);
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    (unsigned.len() == text.len() || i64::try_from(value).is_ok()).then_some(value)
}

/// What JSON makes of the scalar: never a timestamp, and a float only if it is not a whole number.
pub(super) fn to_json(scalar: &Scalar, dialect: Dialect, in_flow: bool) -> Result<Resolved<'_>, Error> {
    Ok(match read(scalar, dialect, in_flow)? {
        Resolved::Timestamp(_) if dialect == Dialect::Yaml11 => Resolved::Str(scalar.text.as_str().into()),
        Resolved::Timestamp(time) => Resolved::Str(time.into()),
        Resolved::Float(float) if !float.is_finite() => {
            return Err(Error::value(format!("JSON has no number `{}`", scalar.text)));
        }
        Resolved::Float(float) => whole_number(float).map_or(Resolved::Float(float), Resolved::Int),
        other => other,
    })
}

/// JSON spells a whole float as its shortest digits followed by zeros.
fn whole_number(float: f64) -> Option<i128> {
    let value = if float.fract() == 0.0 { float.to_string().parse().ok()? } else { return None };
    (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&value).then_some(value)
}

pub(super) fn key_to_json(
    key: &Scalar,
    dialect: Dialect,
    in_flow: bool,
    top: bool,
) -> Result<Cow<'_, str>, Error> {
    if key.text.is_empty() && key.tag != Tag::Null {
        return Ok("".into());
    }
    match (read(key, dialect, in_flow)?, dialect) {
        (Resolved::Str(text), _) => Ok(text),
        (Resolved::Bool(value), Dialect::Yaml11) => Ok(value.to_string().into()),
        (Resolved::Int(value), Dialect::Yaml11) => Ok(value.to_string().into()),
        (Resolved::Float(value), Dialect::Yaml11) => Ok(format_float(value as f32).into()),
        (Resolved::Timestamp(_), Dialect::Yaml11) => Ok(key.text.as_str().into()),
        (resolved, _) if top && resolved != Resolved::Null => Ok(key.text.as_str().into()),
        _ => Err(Error::value(format!("the key `{}` is not a string: put it in quotes", key.text))),
    }
}

fn read(scalar: &Scalar, dialect: Dialect, in_flow: bool) -> Result<Resolved<'_>, Error> {
    let text = scalar.text.as_str();
    let reprinted = dialect == Dialect::Resource;
    let string = || match scalar.style {
        Style::Folded if reprinted && !in_flow => Resolved::Str(refolded(text)),
        _ => Resolved::Str(text.into()),
    };
    match scalar.tag {
        Tag::Str if !reprinted && !scalar.tag_is_written && scalar.style == Style::Plain => {
            return Ok(plain(text, dialect));
        }
        Tag::Str | Tag::Merge | Tag::Other => return Ok(string()),
        Tag::Binary => return binary(text),
        _ => {}
    }
    let resolved = plain(text, dialect);
    let implied = if reprinted { resolved.tag() } else { implied_tag(text) };
    if scalar.tag == Tag::Unset || (!scalar.tag_is_written && implied == scalar.tag) {
        let gains_quotes = reprinted && in_flow && (text.is_empty() || text.contains([':', ',']));
        return Ok(if scalar.style == Style::Plain && !gains_quotes { resolved } else { string() });
    }
    match (resolved, scalar.tag) {
        (Resolved::Int(value), Tag::Float) => Ok(Resolved::Float(value as f64)),
        (resolved, tag) if resolved.tag() == tag => Ok(resolved),
        (_, tag) => {
            Err(Error::value(format!("the text is not a valid {}", format!("{tag:?}").to_lowercase())))
        }
    }
}

fn binary(text: &str) -> Result<Resolved<'static>, Error> {
    let bytes = base64::engine::general_purpose::STANDARD
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|_| Error::value("the `!!binary` value is not base64"))?;
    let mut decoded = String::new();
    for chunk in bytes.utf8_chunks() {
        decoded.push_str(chunk.valid());
        decoded.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    Ok(Resolved::Str(decoded.into()))
}

/// Go's emitter decides from a folded scalar's first line whether to double all of its line
/// breaks, so the text that is read back can have more or fewer of them.
fn refolded(text: &str) -> Cow<'_, str> {
    if !style::fits_a_block(text) || !text.contains('\n') {
        return text.into();
    }
    let is_flush = |line: &str| line.starts_with(|c| !matches!(c, ' ' | '\t' | '\n'));
    let doubles = is_flush(text.trim_start_matches('\n'));
    let mut result = String::with_capacity(text.len() + 1);
    let mut rest = text;
    while let Some(end) = rest.find('\n') {
        let (line, next) = (&rest[..end], rest[end..].trim_start_matches('\n'));
        let mut breaks = rest.len() - end - next.len();
        result.push_str(line);
        match (is_flush(line), doubles, is_flush(next)) {
            (true, true, false) if !next.is_empty() || breaks > 1 => breaks += 1,
            (true, false, true) => breaks -= 1,
            _ => {}
        }
        result.push_str(&if breaks == 0 { " ".into() } else { "\n".repeat(breaks) });
        rest = next;
    }
    (result + rest).into()
}

/// kustomize reads its JSON as YAML, which refuses some characters and takes U+0085 for a line break.
pub(super) fn reread_as_yaml(text: Cow<'_, str>) -> Result<Cow<'_, str>, Error> {
    if text.bytes().fold(0, u8::max) < 0x7f {
        return Ok(text);
    }
    let is_refused =
        |c: &char| matches!(c, '\x7f'..='\u{84}' | '\u{86}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
    if let Some(refused) = text.chars().find(is_refused) {
        return Err(Error::value(format!("the character U+{:04X} is not allowed", u32::from(refused))));
    }
    let mut result = String::new();
    let mut rest = &*text;
    while let Some(at) = rest.find('\u{85}') {
        let next = rest[at..].trim_start_matches([' ', '\u{85}']);
        let breaks = rest[at..rest.len() - next.len()].matches('\u{85}').count();
        result.push_str(rest[..at].trim_end_matches(' '));
        result.push_str(&if breaks == 1 { " ".into() } else { "\n".repeat(breaks - 1) });
        rest = next;
    }
    Ok(if result.is_empty() { text } else { (result + rest).into() })
}

/// Go's `%g` with the fewest digits that identify the value. Takes an `f32` or an `f64`.
pub fn format_float(float: impl std::fmt::LowerExp + std::fmt::Display) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => float.to_string(),
    }
}
