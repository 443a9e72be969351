//! Durations in Go's notation, such as `1m30s`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const SECOND: u128 = 1_000_000_000;
const UNITS: [(&str, u128); 7] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// At most 292 years, as in Go, so adding one to an instant cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub Duration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration like 30s or 1h10m, or is longer than 292 years")]
pub struct InvalidDuration(String);

impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        let nanos = parse_nanos(text).and_then(|nanos| i64::try_from(nanos).ok());
        let nanos = nanos.ok_or_else(|| InvalidDuration(text.into()))?;
        Ok(Self(Duration::from_nanos(nanos.unsigned_abs())))
    }
}

fn parse_nanos(text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text, 0u128);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = UNITS.iter().find(|(name, _)| *name == unit)?.1;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') {
            return None;
        }
        // Further digits are below a nanosecond in every unit.
        let fraction = &fraction[..fraction.len().min(15)];
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total = total.checked_add(digits.checked_mul(scale)? / 10u128.pow(fraction.len() as u32))?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = |nanos: u128, scale: u128| {
            let text =
                format!("{}.{:0width$}", nanos / scale, nanos % scale, width = scale.ilog10() as usize);
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        };
        match self.0.as_nanos() {
            0 => f.write_str("0s"),
            nanos @ ..1_000 => write!(f, "{nanos}ns"),
            nanos @ ..1_000_000 => write!(f, "{}µs", decimal(nanos, 1_000)),
            nanos @ ..SECOND => write!(f, "{}ms", decimal(nanos, 1_000_000)),
            nanos => {
                let minutes = nanos / (60 * SECOND);
                if minutes >= 60 {
                    write!(f, "{}h", minutes / 60)?;
                }
                if minutes > 0 {
                    write!(f, "{}m", minutes % 60)?;
                }
                write!(f, "{}s", decimal(nanos % (60 * SECOND), SECOND))
            }
        }
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn prints_as_go_does() {
        for (written, printed) in [
            ("0", "0s"),
            ("600s", "10m0s"),
            ("1h", "1h0m0s"),
            ("1.5m", "1m30s"),
            ("1h0.25s", "1h0m0.25s"),
            ("750ms", "750ms"),
            ("0.0105s", "10.5ms"),
            ("1500ns", "1.5µs"),
        ] {
            assert_eq!(written.parse::<GoDuration>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn refuses_malformed_and_overlong_durations() {
        for text in
            ["", "5", "s", ".s", "1d", "-1s", "1.2.3s", "1s5", "2562048h", &format!("{}h", "9".repeat(50))]
        {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn reads_back_what_it_prints(nanos in 0..i64::MAX as u64, shift in 0..63u32) {
            let duration = GoDuration(Duration::from_nanos(nanos >> shift));
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
