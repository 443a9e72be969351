//! Kubernetes label selectors, such as `tier in (web, db),!canary`.

use super::error::{Result, invalid};
use crate::manifest::yaml::Node;

#[derive(Debug)]
pub struct LabelSelector(Vec<(String, Test)>);

#[derive(Debug)]
enum Test {
    Exists(bool),
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self> {
        let mut requirements = Vec::new();
        let mut in_set = false;
        let ends_requirement = |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        for part in text.split(ends_requirement).filter(|_| !text.trim().is_empty()) {
            requirements.push(
                requirement(part.trim())
                    .ok_or_else(|| invalid(format!("`{text}` is not a valid selector")))?,
            );
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: Option<&Node>) -> bool {
        let entries = labels.map_or(&[][..], Node::entries);
        self.matches_by(|key| entries.iter().rfind(|entry| entry.0.text == key).map(|entry| entry.1.text()))
    }

    pub fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let is_among = |values: &[String]| values.iter().any(|wanted| Some(wanted.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Exists(wanted) => value.is_some() == *wanted,
                Test::In(values) => is_among(values),
                Test::NotIn(values) => !is_among(values),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// The labels that every match has.
    pub fn required_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, test)| match test {
            Test::In(values) if values.len() == 1 => Some((key.as_str(), values[0].as_str())),
            _ => None,
        })
    }
}

fn requirement(text: &str) -> Option<(String, Test)> {
    if let Some(key) = text.strip_prefix('!') {
        return Some((label_key(key.trim())?, Test::Exists(false)));
    }
    let (key, rest) =
        text.split_at(text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len()));
    let rest = rest.trim_start();
    let operator =
        ["==", "!=", "=", ">", "<", "in", "notin", ""].into_iter().find(|start| rest.starts_with(start))?;
    let operand = rest[operator.len()..].trim();
    let set = || {
        operand
            .strip_prefix('(')?
            .strip_suffix(')')?
            .split(',')
            .map(|value| label_value(value.trim()))
            .collect::<Option<_>>()
    };
    let test = match operator {
        "=" | "==" => Test::In(vec![label_value(operand)?]),
        "!=" => Test::NotIn(vec![label_value(operand)?]),
        ">" => Test::Above(label_value(operand)?.parse().ok()?),
        "<" => Test::Below(label_value(operand)?.parse().ok()?),
        "in" => Test::In(set()?),
        "notin" => Test::NotIn(set()?),
        _ => rest.is_empty().then_some(Test::Exists(true))?,
    };
    Some((label_key(key)?, test))
}

fn label_key(key: &str) -> Option<String> {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    let is_dns_label =
        |part: &str| is_name(part) && !part.contains(|c: char| c.is_ascii_uppercase() || c == '_');
    (prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && name.len() <= 63 && is_name(name))
        .then(|| key.into())
}

fn label_value(value: &str) -> Option<String> {
    (value.is_empty() || (value.len() <= 63 && is_name(value))).then(|| value.into())
}

fn is_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kustomize::edit::string_map;

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        let labels = string_map([("tier", "web"), ("example.com/size", "3")]);
        for (selector, matches) in [
            ("", true),
            ("tier", true),
            ("!tier", false),
            ("tier == web, !canary", true),
            ("tier=", false),
            ("zone!=a", true),
            ("tier in (db, web),example.com/size>2", true),
            ("tier notin (db,web)", false),
            ("example.com/size<3", false),
        ] {
            assert_eq!(LabelSelector::parse(selector).unwrap().matches(Some(&labels)), matches, "{selector}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for selector in ["a,", "a b", "a in b", "a=b c", "a>x", "=a", "a=*", "A.com/b"] {
            assert!(LabelSelector::parse(selector).is_err(), "{selector}");
        }
    }
}
