//! The dates that Go's YAML libraries recognise.

/// `text` as RFC 3339 with no trailing zeros, if it is a date or a date and time.
pub fn normalize(text: &str) -> Option<String> {
    let mut rest = text;
    let year = number(&mut rest, 4, 4)?;
    let month = after('-', &mut rest, 1).filter(|month| (1..=12).contains(month))?;
    let day = after('-', &mut rest, 1).filter(|day| (1..=days_in(year, month)).contains(day))?;
    let time = if rest.is_empty() { "00:00:00Z".into() } else { time(rest)? };
    Some(format!("{year:04}-{month:02}-{day:02}T{time}"))
}

fn time(text: &str) -> Option<String> {
    let has_zone = text.starts_with(['T', 't']);
    let mut rest = if has_zone { &text[1..] } else { text.strip_prefix(' ')?.trim_start_matches(' ') };
    let hour = number(&mut rest, 1, 2).filter(|&hour| hour < 24)?;
    let minute = after(':', &mut rest, 1).filter(|&minute| minute < 60)?;
    let second = after(':', &mut rest, 1).filter(|&second| second < 60)?;
    let mut fraction = "";
    if let Some(tail) = rest.strip_prefix(['.', ',']) {
        let digits = Some(tail.bytes().take_while(u8::is_ascii_digit).count()).filter(|&count| count > 0)?;
        fraction = tail[..digits.min(9)].trim_end_matches('0');
        rest = &tail[digits..];
    }
    let zone = if has_zone { zone(rest)? } else { rest.is_empty().then(|| "Z".into())? };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{hour:02}:{minute:02}:{second:02}{point}{fraction}{zone}"))
}

fn zone(text: &str) -> Option<String> {
    if text == "Z" {
        return Some("Z".into());
    }
    let mut rest = text.strip_prefix(['+', '-'])?;
    let hours = number(&mut rest, 2, 2).filter(|&hours| hours <= 24)?;
    let minutes = after(':', &mut rest, 2).filter(|&minutes| minutes <= 60)?;
    rest.is_empty().then(|| match hours * 60 + minutes {
        0 => "Z".into(),
        offset => format!("{}{:02}:{:02}", &text[..1], offset / 60, offset % 60),
    })
}

fn after(separator: char, rest: &mut &str, fewest_digits: usize) -> Option<u32> {
    *rest = rest.strip_prefix(separator)?;
    number(rest, fewest_digits, 2)
}

fn number(rest: &mut &str, fewest_digits: usize, most_digits: usize) -> Option<u32> {
    let count = rest.bytes().take(most_digits).take_while(u8::is_ascii_digit).count();
    let (digits, tail) = rest.split_at(count);
    *rest = tail;
    digits.parse().ok().filter(|_| count >= fewest_digits)
}

fn days_in(year: u32, month: u32) -> u32 {
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 => 28 + u32::from(leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}
