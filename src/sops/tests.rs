//! The parsers on damaged input. `tests/e2e/sops` compares them with the real `sops`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::tree::{Entry, Node};
use super::*;

const FORMATS: [Format; 5] = [Format::Json, Format::Dotenv, Format::Yaml, Format::Ini, Format::Binary];

const PIECES: [&str; 36] = [
    "\n", "\r\n", " ", "    ", "\t", "a", "é", ": ", ":", "- ", "? ", "#", ";", "=", "[", "]", "{", "}", ",",
    "\"", "\"\"\"", "`", "'", "|", "---\n", "&a ", "*a", "sops", "[sops]\n", "sops_", "__list_", "__map_",
    "age", "1", "\\n", "\u{feff}",
];

fn noise() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&PIECES[..]), 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_text_makes_a_format_panic(text in noise()) {
        for (documents, block) in FORMATS.iter().filter_map(|format| format.read(text.as_bytes()).ok()) {
            let _ = Metadata::parse(&block);
            FORMATS.iter().for_each(|format| drop(format.write(&documents)));
        }
    }

    #[test]
    fn a_written_string_reads_back(text in noise()) {
        let documents = vec![vec![Entry::new("map", Node::Map(vec![Entry::new("key", Node::Text(text))]))]];
        for format in [Format::Json, Format::Yaml] {
            let written = format.write(&documents).unwrap();
            // Like Go's, the YAML parser refuses a block that starts with a tab.
            prop_assume!(!String::from_utf8_lossy(&written).contains("\n        \t"));
            prop_assert_eq!(&format.read(&written).unwrap().0, &documents);
        }
    }
}

#[test]
fn deep_nesting_is_refused_by_every_format() {
    let nested = format!(r#"{{"a": {}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    for format in [Format::Json, Format::Yaml] {
        assert!(format.read(nested.as_bytes()).unwrap_err().to_string().contains("nested"));
    }
    let (_, block) =
        Format::Dotenv.read(format!("sops_a{}=x", "__map_a".repeat(100_000)).as_bytes()).unwrap();
    assert!(Metadata::parse(&block).is_err());
}

#[test]
fn output_past_the_limit_is_refused_by_every_format() {
    let refuses = |format: Format, entry| {
        let error = format.write(&[vec![entry]]).err();
        assert!(error.is_some_and(|error| error.to_string().contains("larger than the limit")), "{format}");
    };
    let mut keys = vec![Entry::new("a", Node::Null); 200_000];
    keys.push(Entry::new(&"w".repeat(20_000), Node::Null));
    let section = Entry::new("s", Node::Map(keys));
    let deep = (0..90).fold(section.clone(), |inner, _| Entry::new("a", Node::Map(vec![inner])));
    refuses(Format::Ini, section);
    refuses(Format::Json, deep.clone());
    refuses(Format::Yaml, deep);
    for format in [Format::Dotenv, Format::Binary] {
        refuses(format, Entry::new("data", Node::Text("x".repeat(11 << 20))));
    }
}

#[test]
fn a_byte_order_mark_is_part_of_the_first_dotenv_key() {
    let (documents, _) = Format::Dotenv.read("\u{feff}A=b\n".as_bytes()).unwrap();
    assert_eq!(documents, [[Entry::new("\u{feff}A", Node::Text("b".into()))]]);
}

#[test]
fn a_dedented_comment_stays_with_the_value_above_unless_it_heads_a_key() {
    let rewritten = |text: &str| {
        let (documents, _) = Format::Yaml.read(text.as_bytes()).unwrap();
        String::from_utf8(Format::Yaml.write(&documents).unwrap()).unwrap()
    };
    let head = "a:\n    b:\n        c: 1\n    # one\n    d: 1\n";
    assert_eq!(rewritten(head), head);
    assert_eq!(
        rewritten("a:\n    b:\n        c: 1\n    # one\nz: 1\n"),
        "a:\n    b:\n        c: 1\n        # one\nz: 1\n"
    );
}
