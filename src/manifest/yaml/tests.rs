//! Every expected text here is what kustomize 5.8.1 prints.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

fn read(text: &str, dialect: Dialect) -> Result<Vec<Value>, Error> {
    to_values(text.as_bytes(), dialect, Limits::default())
}

fn reprint(text: &str) -> String {
    let mut out = String::new();
    parse_first(text.as_bytes(), Dialect::Resource, Limits::default()).unwrap().write_yaml(&mut out).unwrap();
    out
}

fn failure(text: &str) -> String {
    read(text, Dialect::Resource).unwrap_err().to_string()
}

#[test]
fn scalars_are_printed_as_what_they_resolve_to() {
    for (written, printed) in [
        ("yes", r#""yes""#),
        ("True", "true"),
        ("0755", "493"),
        ("089", "89"),
        ("1_000", "1000"),
        ("1.0", "1"),
        ("1234567.5", "1.2345675e+06"),
        ("0.00001", "1e-05"),
        ("99999999999999999999", "1e+20"),
        ("1:30", r#""1:30""#),
        ("2001-1-2", r#""2001-01-02T00:00:00Z""#),
        ("2001-02-30", "2001-02-30"),
        ("!!binary aGk=", "hi"),
        ("!Sub 12", r#""12""#),
        ("'a: b'", "'a: b'"),
        ("😀", r#""\U0001F600""#),
        (r#""a \nb""#, r#""a \nb""#),
        (r#""a\n\n""#, "|+\n  a\n"),
        (r#""a\Nb""#, "a b"),
        (r#""it\'s \\'""#, r"it's \'"),
        ("{e: }", "\n  e: \"\""),
        ("[a:, 'b\\']", "\n- 'a:'\n- b\\"),
        (">\n  a\n   b\n", "|\n  a\n\n   b"),
    ] {
        let gap = if printed.starts_with('\n') { "" } else { " " };
        assert_eq!(reprint(&format!("k: {written}")), format!("k:{gap}{printed}\n"), "{written}");
    }
}

#[test]
fn the_dialects_differ_in_booleans_dates_and_keys() {
    let text = "a: yes\nb: 2001-01-02\n";
    assert_eq!(read(text, Dialect::Resource).unwrap(), [json!({"a": "yes", "b": "2001-01-02T00:00:00Z"})]);
    assert_eq!(read(text, Dialect::Yaml11).unwrap(), [json!({"a": true, "b": "2001-01-02"})]);
    let text = "m: {1: a, on: b, k: 1, k: 2}";
    assert_eq!(read(text, Dialect::Yaml11).unwrap(), [json!({"m": {"1": "a", "true": "b", "k": 2}})]);
    assert_eq!(failure(text), "m: the key `1` is not a string: put it in quotes");
    assert_eq!(failure("m: [{k: 1, k: 2}]"), "m[0]: the key `k` is repeated");
}

#[test]
fn own_keys_beat_merged_ones_and_earlier_maps_beat_later_ones() {
    let text = "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 3, <<: [*a, *b]}";
    assert_eq!(read(text, Dialect::Resource).unwrap()[0]["c"], json!({"x": 1, "z": 3, "w": 2}));
}

#[test]
fn keys_sort_by_letters_and_digit_runs() {
    let sorted = ["_x", "9", "10", "B", "a", "a-b", "a1", "a01", "a9", "a10", "aB"];
    let mut entries: Vec<_> = sorted.iter().rev().map(|key| (*key, ())).collect();
    key_order::sort(&mut entries);
    assert_eq!(entries.iter().map(|entry| entry.0).collect::<Vec<_>>(), sorted);
}

#[test]
fn long_text_folds_after_column_80_and_long_keys_get_their_own_line() {
    let (word, key) = ("w".repeat(78), "k".repeat(129));
    assert_eq!(to_string(&json!({"k": format!("{word} a b")})).unwrap(), format!("k: {word}\n  a b\n"));
    assert_eq!(to_string(&json!({&key: [1]})).unwrap(), format!("? {key}\n: - 1\n"));
}

#[test]
fn byte_order_marks_line_endings_and_empty_documents_change_nothing() {
    let clean = read("a: |\n  x\n---\nb: 1\n", Dialect::Resource).unwrap();
    let messy = "\u{feff}---\r\na: |\r\n  x\r\n--- # note\r\n---\r\nnull\r\n---\r\nb: 1\r\n---";
    assert_eq!(read(messy, Dialect::Resource).unwrap(), clean);
}

#[test]
fn errors_give_the_line_within_the_file() {
    assert!(failure("a: 1\n---\nb:\n\tc: 1\n").starts_with("line 4: "));
    assert!(failure("a: &x 1\n---\nb: *x\n").starts_with("line 3: no complete anchor"));
    assert!(failure("a: 1\n--- b\n").starts_with("line 2: only a comment"));
    assert!(failure("a: &a [*a]").contains("anchor"));
}

#[test]
fn a_tab_in_the_indentation_is_named() {
    assert!(failure("a:\n\tb: 1\n").ends_with("(indent with spaces, not tabs)"));
}

#[test]
fn documents_that_kustomize_would_silently_drop_are_an_error() {
    assert!(failure("a: 1\r---\rb: 1\r").contains("LF or CRLF"));
    let utf16: Vec<_> = "\u{feff}a: 1\n---\nb: 1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(
        to_values(&utf16, Dialect::Resource, Limits::default()).unwrap_err().to_string().contains("UTF-8")
    );
}

#[test]
fn nesting_is_limited_also_through_aliases() {
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(read(&nested(256, ""), Dialect::Resource).is_ok());
    assert!(failure(&nested(100_000, "")).contains("limit of 256 levels"));
    assert!(
        failure(&format!("- &a {}\n- {}", nested(200, ""), nested(200, "*a")))
            .contains("limit of 256 levels")
    );
}

#[test]
fn alias_expansion_is_limited() {
    let levels = (1..40).map(|level| format!("- &a{level} [*a{0}, *a{0}]\n", level - 1));
    assert!(failure(&format!("- &a0 x\n{}", levels.collect::<String>())).contains("limit of 100 times"));
}

/// Fragments that decide quoting, folding and block styles.
fn tricky_text() -> impl Strategy<Value = String> {
    let fragments = [
        "a",
        "word ",
        "wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww",
        " ",
        "\n",
        "\t",
        "\r",
        ": ",
        " #",
        "'",
        "\"",
        "\\",
        "- ",
        "---",
        "yes",
        "1",
        ".",
        "e",
        "~",
        "é",
        "😀",
        "\u{2028}",
        "\0",
        "[",
        "}",
        ",",
        "&",
        "*",
        "!",
        "|",
        ">",
        "?",
        "<<: ",
    ];
    prop::collection::vec(prop::sample::select(fragments.to_vec()), 0..10).prop_map(|parts| parts.concat())
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_filter("whole floats print as integers", |float| float.fract() != 0.0).prop_map(Value::from),
        6 => tricky_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((tricky_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn printed_values_read_back_the_same_in_both_dialects(value in any_value()) {
        let document = json!({"k": value});
        let text = to_string(&document).unwrap();
        for dialect in [Dialect::Resource, Dialect::Yaml11] {
            prop_assert_eq!(read(&text, dialect), Ok(vec![document.clone()]), "{}", text);
        }
    }

    #[test]
    fn any_text_either_fails_or_prints_the_value_it_was_read_as(parts in prop::collection::vec(tricky_text(), 1..4)) {
        let text = format!("k: {}", parts.join("\nl:"));
        for Document { root, .. } in parse_resources(text.as_bytes(), Limits::default()).flatten() {
            let mut printed = String::new();
            let from_tree = root.write_yaml(&mut printed).ok().map(|()| printed);
            prop_assert_eq!(from_tree, root.to_printed_value().and_then(|value| to_string(&value)).ok());
        }
    }

    #[test]
    fn keys_whose_order_has_cycles_are_all_printed(keys in prop::collection::btree_set("a[0-9]{1,2}b?", 0..80)) {
        let text = to_string(&Value::from_iter(keys.iter().map(|key| (key, 1)))).unwrap();
        prop_assert_eq!(text.matches(": 1").count(), keys.len());
    }
}

#[test]
fn no_text_makes_the_search_for_comments_panic() {
    let pieces = [
        "a: ",
        "é",
        "- ",
        "\n",
        "\r\n",
        "  ",
        "\t",
        "# c",
        " # {\"a\": 1}",
        "[",
        "]",
        "{",
        "}",
        "|",
        "'",
        "? ",
        "&a ",
        "*a",
        "\u{feff}",
        ":",
    ];
    let mut dice = fastrand::Rng::with_seed(1);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let text: String = (0..dice.usize(..12)).map(|_| pieces[dice.usize(..pieces.len())]).collect();
        if let Ok(root) = parse_first(text.as_bytes(), Dialect::Resource, Limits::default()) {
            assert!(root.to_text_with(&Comments::of(&text)).ends_with('\n'), "{text:?}");
            parsed += 1;
        }
    }
    assert!(parsed > 1000);
}

#[test]
fn a_shared_subtree_is_printed_as_its_copy_would_be() {
    let long = "word ".repeat(30);
    for value in [format!("{{a: 1, b: {long}}}"), "[x, [y, z]]".into(), "{k: \"two\\nlines\\n\"}".into()] {
        let text = |first: &str, later: &str| {
            format!(
                "a: {first}\nb: {later}\nc: [{later}, {later}, {long}]\nd: {{e: {later}, f: [[{later}]]}}\n"
            )
        };
        let print = |text: String| {
            let mut out = String::new();
            let root = parse_first(text.as_bytes(), Dialect::Resource, Limits::default()).unwrap();
            root.write_yaml(&mut out).map(|()| out).unwrap()
        };
        assert_eq!(print(text(&format!("&it {value}"), "*it")), print(text(&value, &value)));
    }
}
