//! Decrypted files, byte for byte beside those of `sops decrypt`.

use std::time::Duration;

use futures::future::BoxFuture;
use lockstep::credentials::{self, Context, Credentials, Entries, Environment, Kubernetes, ServiceAccount};
use lockstep::redact::Secrets;
use lockstep::sops::{self, Format, Keyring};
use serde_json::{Value, json};

use super::tools::Tools;

struct NoCluster;

impl Kubernetes for NoCluster {
    fn annotations(&self, _: &ServiceAccount) -> BoxFuture<'_, credentials::Result<Value>> {
        unreachable!()
    }

    fn token(&self, _: &ServiceAccount, _: &[&str]) -> BoxFuture<'_, credentials::Result<String>> {
        unreachable!()
    }

    fn vault_config(&self) -> BoxFuture<'_, credentials::Result<Option<Vec<u8>>>> {
        unreachable!()
    }
}

fn keyring(entry: &str, content: &str) -> Result<Keyring, sops::Error> {
    let entries = Entries::from([(entry.into(), content.as_bytes().to_vec().into())]);
    let context = Context::new(Environment::default(), NoCluster, 0, Duration::ZERO);
    Keyring::new(&entries, Credentials::new(&context, &entries, None).unwrap())
}

fn decrypt(name: &str, file: &str, output: Format, keyring: &Keyring) -> Result<Vec<u8>, String> {
    let plain =
        sops::decrypt_file(file.as_bytes(), Format::of_name(name), output, keyring, &mut Secrets::default());
    plain.map_err(|error| error.to_string())
}

struct Comparison {
    tools: Tools,
    age_flag: String,
    keyring: Keyring,
}

impl Comparison {
    fn new() -> Self {
        let mut tools = Tools::new();
        let key = tools.age_key(&[]);
        let keyring = keyring("a.agekey", &key.identity).unwrap();
        tools.environment.push(("SOPS_AGE_KEY", key.identity));
        Self { tools, age_flag: format!("--age={}", key.recipient), keyring }
    }

    /// Where `sops` cannot write an output format, neither may Lockstep.
    fn check(&self, name: &str, content: &[u8], rule: &[(&str, &str)], outputs: &[Format]) {
        let rule: Value = rule.iter().copied().collect();
        self.tools.write(".sops.yaml", json!({"creation_rules": [rule]}).to_string());
        let encrypted = self.tools.encrypt(name, content, &[&self.age_flag]);
        assert!(Format::of_name(name).marks(encrypted.as_bytes()));
        self.tools.write(name, &encrypted);
        for &output in outputs {
            let flag = format!("--output-type={}", output.to_string().to_lowercase());
            let want = self.tools.try_run("sops", &["decrypt", "--ignore-mac", &flag, name]);
            // In dotenv, the mark would become part of the first key.
            let mark = if Format::of_name(name) == Format::Dotenv { "" } else { "\u{feff}" };
            for file in [encrypted.clone(), format!("{mark}{}", encrypted.replace('\n', "\r\n"))] {
                let case = format!("{name} under {rule} as {output}");
                match (decrypt(name, &file, output, &self.keyring), &want) {
                    (Ok(got), Ok(want)) => assert!(got == *want, "{case}: {}", difference(&got, want)),
                    (got, want) => assert_eq!(
                        got.is_ok(),
                        want.is_ok(),
                        "{case}: {:?} {:?}",
                        got.as_ref().err(),
                        want.as_ref().err()
                    ),
                }
            }
        }
    }
}

fn difference(got: &[u8], want: &[u8]) -> String {
    let at = got.iter().zip(want).take_while(|(a, b)| a == b).count();
    let near = |text: &[u8]| {
        String::from_utf8_lossy(&text[at.saturating_sub(100)..text.len().min(at + 200)]).into_owned()
    };
    format!("\n{}\nbut sops prints\n{}", near(got), near(want))
}

const YAML: &str = r#"# head

# of the file
text: plain # inline
quoted: ["yes", "1.0", "a: b", " lead", "", "it's", "é", "😀", "tab\t", "<&>", "1:30", "2001-01-01", "~"]
numbers_unencrypted: [1, -2, 1.5, 1.0, 1e21, 1e-7, true, null, 2001-01-01, "1"] 
numbers: [1, -2, 1.5, 1.0, 1e21, 1e-7, true, null, 2001-01-01T01:02:03.5+01:00]
base: &base
  # first
  block: | # header
    one

      two # no comment
  kept: |+
    text

  indented: "  a\nb"
  note_unencrypted: open # inline too
  # foot
none: [] # of an empty list
empty: {} # of an empty map
merged:
  <<: *base
list:
  # before
  - a # beside
  # secret
  - name: x
    # inside
    items:
      - [1, [2]]
      - "line\nline\n"
      - {}
    # last
  - []
  # after
# end
---
second: document
"#;

const INI: &str = "top = 1\n; about\n; the section\n[db]\n# about the key\nuser = admin ; beside\nlong_name: \"  padded\"\n\
                   hash = `a#b`\nlines = \"\"\"a\nb\"\"\"\n`a=b` = c\nopen_unencrypted = `x;y`\nempty =\n[none]\n[db]\nagain = 1\n";

#[test]
fn every_format_and_rule_decrypts_to_the_bytes_that_sops_prints() {
    use Format::*;
    let (comparison, all) = (Comparison::new(), [Yaml, Json, Dotenv, Ini, Binary]);
    for rule in [
        ("unencrypted_suffix", "_unencrypted"),
        ("encrypted_suffix", "s"),
        ("encrypted_regex", r"^(list|b\w+)$"),
        ("unencrypted_regex", "^(list|quoted)$"),
        ("encrypted_comment_regex", "secret|first"),
        ("unencrypted_comment_regex", "^ (first|inside)$"),
    ] {
        comparison.check("a.yaml", YAML.as_bytes(), &[rule], &[Yaml, Json]);
    }
    let json = r#"{"z": {"b": [1, 2.5, {}, [], null, "<\u2028é>"], "a": true}, "n_unencrypted": {"n": 1e3}}"#;
    comparison.check("a.json", json.as_bytes(), &[], &[Yaml, Json, Dotenv, Binary]);
    comparison.check("a.yml", b"data: text\nfloat: 2.0\nbig: 1e30\nflag: true\nnothing:\n", &[], &all);
    comparison.check(
        "a.env",
        b"# note\nA=b=c\nLINES=a\\nb\nQUOTED=\"x\" \nEMPTY=\nB_unencrypted=1\n",
        &[],
        &all,
    );
    comparison.check("a.ini", INI.as_bytes(), &[], &all);
    comparison.check("a.ini", b"[only]\nkey = value\n", &[], &[Ini]);
    comparison.check("a.bin", &Vec::from_iter(0..=255), &[], &[Binary, Yaml]);
}

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    const PIECES: [&str; 20] = [
        "a", "b c", " ", "\n", "\n\n", ":", ": ", "#", " #", "-", "'", "\"", "\\", "é", "1", ".", "no", "[",
        "%", "😀",
    ];
    let text = |random: &mut fastrand::Rng| {
        String::from_iter((0..random.usize(..5)).map(|_| PIECES[random.usize(..20)]))
    };
    match random.usize(..if depth < 4 { 8 } else { 5 }) {
        0 => json!([null, true, random.i32(..), random.f64() * 1e9])[random.usize(..4)].take(),
        1..5 => text(random).trim_start().into(),
        5 => (0..random.usize(..4)).map(|_| random_value(random, depth + 1)).collect(),
        _ => (0..random.usize(..4))
            .map(|_| (text(random).replace('\n', ""), random_value(random, depth + 1)))
            .collect(),
    }
}

#[test]
fn random_documents_decrypt_to_the_bytes_that_sops_prints() {
    let comparison = Comparison::new();
    let cases = std::env::var("PROPTEST_CASES").map_or(4, |cases| cases.parse().unwrap());
    for mut random in (0..cases).map(fastrand::Rng::with_seed) {
        let document: Value =
            (0..40).map(|key| (format!("key{key}"), random_value(&mut random, 0))).collect();
        comparison.tools.write("plain.json", document.to_string());
        let encrypted = comparison.tools.run("sops", &["encrypt", &comparison.age_flag, "plain.json"]);
        let plain =
            String::from_utf8(decrypt("a.json", &encrypted, Format::Yaml, &comparison.keyring).unwrap())
                .unwrap();
        let comment = |line: &str| match (random.usize(..8), line.len() - line.trim_start().len()) {
            (0, indent) if line.contains(": ") => format!("{}# above\n{line}\n", " ".repeat(indent)),
            (1, _) if line.contains(": ") => format!("{line} # beside\n"),
            _ => format!("{line}\n"),
        };
        let commented: String = plain.lines().map(comment).collect();
        for rule in [("unencrypted_suffix", "never"), ("encrypted_regex", "[0-4]$")] {
            comparison.check("a.yaml", commented.as_bytes(), &[rule], &[Format::Yaml, Format::Json]);
        }
    }
}

#[test]
fn key_groups_need_their_threshold_and_a_moved_value_is_refused() {
    let tools = Tools::new();
    let keys = [tools.age_key(&[]), tools.age_key(&["-pq"]), tools.age_key(&[])];
    let groups = keys.each_ref().map(|key| json!({"age": [key.recipient]}));
    tools.write(
        ".sops.yaml",
        json!({"creation_rules": [{"shamir_threshold": 2, "key_groups": groups}]}).to_string(),
    );
    let holding = |held: &[usize]| {
        keyring("a.agekey", &String::from_iter(held.iter().map(|&at| &*keys[at].identity))).unwrap()
    };
    for (name, plain) in
        [("a.yaml", "key: value\n"), ("a.env", "key=value\n"), ("a.ini", "[a]\nkey = value\n")]
    {
        let (file, format) = (tools.encrypt(name, plain, &[]), Format::of_name(name));
        for held in [&[0, 1][..], &[1, 2], &[0, 1, 2]] {
            assert_eq!(decrypt(name, &file, format, &holding(held)).unwrap(), plain.as_bytes());
        }
        assert!(
            decrypt(name, &file, format, &holding(&[2]))
                .unwrap_err()
                .contains("takes 2 key groups, and 1 opened")
        );
        let moved = decrypt(name, &file.replacen("key", "other", 1), format, &holding(&[0, 2]));
        assert!(moved.unwrap_err().contains("other fails authentication"));
    }
    for (line, want) in
        [("AGE-PLUGIN-CANARY", "runs no plugins"), ("AGE-SECRET-KEY-1CANARY", "not an age identity")]
    {
        let message = keyring("a.agekey", line).unwrap_err().to_string();
        assert!(message.contains(want) && !message.contains("CANARY"), "{message}");
    }
}

#[test]
fn keys_of_gnupg_decrypt() {
    let tools = Tools::new();
    let made = ["rsa2048", "future-default"].map(|algorithm| {
        let (user, usage) =
            (format!("{algorithm}@example.com"), if algorithm == "rsa2048" { "encr" } else { "-" });
        tools.run("gpg", &["--batch", "--passphrase=", "--quick-generate-key", &user, algorithm, usage]);
        let listing = tools.run("gpg", &["--with-colons", "--list-keys", &user]);
        let fingerprint =
            listing.lines().find_map(|line| line.strip_prefix("fpr")).unwrap().trim_matches(':');
        let file = tools.encrypt("a.yaml", "key: value\n", &["--pgp", fingerprint]);
        (tools.run("gpg", &["--armor", "--export-secret-keys", &user]), file)
    });
    tools.run("gpgconf", &["--kill", "gpg-agent"]);
    let both = keyring("a.asc", &format!("{}{}", made[0].0, made[1].0)).unwrap();
    for (_, file) in &made {
        assert_eq!(decrypt("a.yaml", file, Format::Yaml, &both).unwrap(), b"key: value\n");
    }
    let other = decrypt("a.yaml", &made[0].1, Format::Yaml, &keyring("a.asc", &made[1].0).unwrap());
    assert!(other.unwrap_err().contains("no private key"));
    assert!(keyring("a.asc", "not a key").is_err());
}
