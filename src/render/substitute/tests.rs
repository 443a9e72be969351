use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::expression::expand;
use super::*;

fn variables(pairs: &[(&str, &str)], is_secret: bool) -> Variables {
    let mut variables = Variables::default();
    pairs.iter().for_each(|(name, value)| variables.define(name, value.as_bytes(), is_secret));
    variables
}

fn expanded(text: &str, variables: &Variables) -> Result<String, Flaw> {
    expand(text, variables, &mut (1 << 20)).map(|expansion| expansion.text).map_err(|(_, flaw)| flaw)
}

/// The field after substitution, or the message of the failure.
fn substituted(field: Value, variables: &Variables, secrets: &mut Secrets) -> Result<Value, String> {
    let (object, mut substitution) =
        (json!({"field": field}), Substitution::new(variables, Limits::default()));
    let text = yaml::to_string(&object).unwrap();
    let result =
        substitution.apply("Widget/a", object, &text, secrets).map_err(|problem| problem.to_string())?;
    substitution.finish().map_err(|error| error.to_string())?;
    Ok(result.unwrap()["field"].take())
}

#[test]
fn each_form_gives_what_flux_gives() {
    let variables = variables(&[("v", "a/b.tar.gz"), ("e", ""), ("ref", "${v}\n")], false);
    for (text, want) in [
        ("$v $$ $${v} $$${e} ${ref}", "$v $ ${v} $ ${v}"),
        ("${e:=x${#v}} ${no:+d} ${v:?d}", "x10 d a/b.tar.gz"),
        ("${v^} ${v^^} ${v:2} ${v:2:1}", "A/b.tar.gz A/B.TAR.GZ b.tar.gz b"),
        ("${v#*.} ${v##*.} ${v%.*} ${v%%.*} ${v#[^b-z]?}", "tar.gz gz a/b.tar a/b b.tar.gz"),
        (r"${v/\//-} ${v//./} ${v/#a/x} ${v/%gz/xz}", "a-b.tar.gz a/btargz x/b.tar.gz a/b.tar.xz"),
    ] {
        assert_eq!(expanded(text, &variables).unwrap(), want);
    }
}

#[test]
fn nesting_and_growth_are_refused_at_their_limits() {
    let variables = variables(&[("v", &"x".repeat(100))], false);
    assert_eq!(expanded(&"${v:=".repeat(100_000), &variables), Err(Flaw::TooDeep));
    assert_eq!(
        expanded(&format!("{}y{}", "${v//x/".repeat(20), "}".repeat(20)), &variables),
        Err(Flaw::TooLarge)
    );
}

#[test]
fn whatever_a_secret_variable_becomes_is_masked() {
    let variables = variables(&[("word", "canary"), ("octal", "0755"), ("list", "[first, second]")], true);
    let mut secrets = Secrets::default();
    substituted(json!(["x-${word^^}", "${octal}", "${list}", "public"]), &variables, &mut secrets).unwrap();
    assert_eq!(secrets.mask("CANARY 493 second public"), "*** *** *** public");
}

#[test]
fn an_error_quotes_no_part_of_a_secret() {
    let variables = variables(&[("alias", "*canary and more"), ("map", "{canary: .inf}")], true);
    for text in ["${alias}", "${map}", "pass${canary}word", "pass${canary.word"] {
        let mut secrets = Secrets::default();
        secrets.extend(text.starts_with("pass").then(|| text.to_owned()));
        let message = substituted(text.into(), &variables, &mut secrets).unwrap_err();
        assert!(!message.contains("canary"), "{message}");
    }
}

const PIECES: [&str; 22] = [
    "${", "${v", "}", "$", "v", "é", ":", "=", "-", "1", "#", "%", "/", "\\", "^", ",", "*", "?", "[", "]",
    " ", "\n",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_expands_or_is_refused_and_doubled_dollars_keep_it(
        pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..20),
    ) {
        let (text, variables) = (pieces.concat(), variables(&[("v", "é-1/v")], false));
        if let Err((at, _)) = expand(&text, &variables, &mut (1 << 20)) {
            prop_assert!(text[at..].starts_with("${"), "the offset is not that of an expression");
        }
        prop_assert_eq!(expanded(&text.replace('$', "$$"), &variables), Ok(text));
    }

    #[test]
    fn a_glob_matches_as_its_regular_expression_does(pattern in "[ab*?]{0,6}", text in "[abé]{0,8}") {
        let regex = regex::Regex::new(&format!("^{}$", pattern.replace('?', ".").replace('*', ".*"))).unwrap();
        let want: Vec<_> = (1..=text.len()).filter(|&end| text.get(..end).is_some_and(|it| regex.is_match(it))).collect();
        prop_assert_eq!(glob::matching_prefixes(&pattern, &text), want);
    }
}

#[test]
fn many_unset_variables_are_reported_among_many_secrets() {
    let mut secrets = Secrets::default();
    secrets.extend((0..20_000).map(|number| format!("pass${{#hidden{number}}}")));
    let text: String = (0..20_000).map(|number| format!("${{hidden{number}}}${{shown{number}}}")).collect();
    let message = substituted(text.into(), &variables(&[("v", "")], false), &mut secrets).unwrap_err();
    assert!(message.contains("shown0") && !message.contains("hidden"), "{message}");
}

#[test]
fn a_byte_order_mark_in_a_value_is_kept() {
    let variables = variables(&[("v", "\u{feff}x")], false);
    let result = substituted(json!(["${v}", "p${v}"]), &variables, &mut Secrets::default()).unwrap();
    assert_eq!(result, json!(["\u{feff}x", "p\u{feff}x"]));
    yaml::to_string(&result).unwrap();
}
