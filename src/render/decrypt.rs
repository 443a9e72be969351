//! Decryption before the build, of the files that generators and patches read, and after it.

use std::collections::{HashMap, HashSet};
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;
use zeroize::Zeroizing;

use super::error::Error;
use super::root::{Root, kustomization_file, resolve};
use super::secrets::{decode_base64, is_decryption_disabled};
use crate::manifest::yaml::{self, Dialect, Node};
use crate::manifest::{ContentHash, EntryKind, FileTree};
use crate::redact::Secrets;
use crate::sops::{self, Format, Keyring, Locked};

const LARGEST_FILE: usize = 5 << 20;

/// Goes on past what needs a key service, so that all of those can be asked at once.
pub struct Decryption<'a> {
    keyring: &'a Keyring,
    locked: Vec<(String, Locked)>,
}

/// A tree in which some files read as their plaintext.
pub struct Decrypted<'a> {
    tree: &'a dyn FileTree,
    files: HashMap<String, Zeroizing<Vec<u8>>>,
}

struct Candidate {
    path: String,
    format: Format,
    is_patch: bool,
}

impl<'a> Decryption<'a> {
    pub fn new(keyring: &'a Keyring) -> Self {
        Self { keyring, locked: Vec::new() }
    }

    pub fn files<'tree>(
        &mut self,
        tree: &'tree dyn FileTree,
        root: &Root,
        limits: yaml::Limits,
        secrets: &mut Secrets,
    ) -> Result<Decrypted<'tree>, Error> {
        let (mut files, mut seen) = (HashMap::new(), HashSet::new());
        let candidates = candidates(tree, root, limits);
        for Candidate { path, format, .. } in &candidates {
            let (path, format) = (path.clone(), *format);
            // The build reports a missing file better.
            let Some(Ok(file)) = seen.insert(path.clone()).then(|| tree.read(&path)) else { continue };
            if file.len() > LARGEST_FILE {
                return Err(Error::TooLargeToDecrypt { path, limit: LARGEST_FILE });
            }
            if format.marks(&file) {
                let outcome = sops::decrypt_file(&file, format, format, self.keyring, secrets);
                files.extend(self.settle(&path, outcome)?.map(|plain| (path, plain.into())));
            }
        }
        let decrypted = Decrypted { tree, files };
        decrypted.add_patch_values(&candidates, limits, secrets);
        self.finish().map(|()| decrypted)
    }

    /// Says whether the object has changed, or gives `None` if it has to wait for a key service.
    pub fn object(
        &mut self,
        subject: &str,
        object: &mut Value,
        secrets: &mut Secrets,
    ) -> Result<Option<bool>, Error> {
        if is_decryption_disabled(object) {
            return Ok(Some(false));
        }
        if sops::is_encrypted_object(object) {
            let plain = self.settle(subject, sops::decrypt_object(object, self.keyring, secrets))?;
            return Ok(plain.map(|plain| *object = plain).map(|()| true));
        }
        let (is_secret, waiting, mut has_changed) = (object["kind"] == "Secret", self.locked.len(), false);
        let data = object.get_mut("data").and_then(Value::as_object_mut).filter(|_| is_secret);
        for (key, value) in data.into_iter().flatten() {
            let Some(file) = value.as_str().and_then(decode_base64) else { continue };
            let Some(format) = Format::of_content(&file) else { continue };
            let outcome = sops::decrypt_file(&file, format, Format::of_name(key), self.keyring, secrets);
            if let Some(plain) = self.settle(&format!("{subject} key {key:?}"), outcome)? {
                (*value, has_changed) = (BASE64.encode(plain).into(), true);
            }
        }
        Ok((self.locked.len() == waiting).then_some(has_changed))
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        if self.locked.is_empty() { Ok(()) } else { Err(Error::Locked(std::mem::take(&mut self.locked))) }
    }

    fn settle<T>(&mut self, subject: &str, outcome: Result<T, sops::Error>) -> Result<Option<T>, Error> {
        match outcome {
            Ok(plain) => return Ok(Some(plain)),
            Err(sops::Error::Locked(locked)) => self.locked.push((subject.into(), *locked)),
            Err(cause) => return Err(Error::Decrypt { subject: subject.into(), cause }),
        }
        Ok(None)
    }
}

/// The files that Flux looks at, each with the format that it expects. `bases` is not followed.
fn candidates(tree: &dyn FileTree, root: &Root, limits: yaml::Limits) -> Vec<Candidate> {
    let load = |directory: &str| {
        let text = tree.read(&kustomization_file(tree, directory)?).ok()?;
        yaml::parse_first(&text, Dialect::Yaml11, limits).ok()
    };
    let (mut found, mut visited, mut pending) = (Vec::new(), HashSet::new(), vec![root.directory.clone()]);
    while let Some(directory) = pending.pop() {
        if !visited.insert(directory.clone()) {
            continue;
        }
        let is_root = directory == root.directory;
        let Some(file) =
            (if is_root { Some(Node::from_value(&root.kustomization)) } else { load(&directory) })
        else {
            continue;
        };
        let locate = |entry: &str| resolve(&directory, entry).0;
        let candidate = |entry: &str, format, is_patch| Candidate { path: locate(entry), format, is_patch };
        found.extend(generator_inputs(&file).map(|(entry, format)| candidate(entry, format, false)));
        let patches = list(&file, "patches").iter().filter_map(|patch| field(patch, "path")).map(Node::text);
        found.extend(patches.map(|entry| candidate(entry, Format::of_name(entry), true)));
        let children = ["resources", "components"].into_iter().flat_map(|key| list(&file, key)).rev();
        let children = children.map(|entry| locate(entry.text()));
        pending.extend(children.filter(|path| tree.kind(path) == Some(EntryKind::Directory)));
    }
    found
}

fn generator_inputs(kustomization: &Node) -> impl Iterator<Item = (&str, Format)> {
    list(kustomization, "secretGenerator").iter().flat_map(|generator| {
        let files = list(generator, "files").iter().map(Node::text).map(|entry| {
            let (key, path) = entry.split_once('=').unwrap_or((entry, entry));
            (path, Format::of_name(key))
        });
        files.chain(list(generator, "envs").iter().map(Node::text).map(|path| match Format::of_name(path) {
            Format::Binary => (path, Format::Dotenv),
            format => (path, format),
        }))
    })
}

/// kustomize ignores the case of keys.
fn field<'a>(map: &'a Node, key: &str) -> Option<&'a Node> {
    map.entries().iter().rfind(|(name, _)| name.text.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn list<'a>(map: &'a Node, key: &str) -> &'a [Node] {
    field(map, key).map_or(&[], Node::items)
}

impl Decrypted<'_> {
    /// To SOPS a binary file is one value, but the build takes a patch apart.
    fn add_patch_values(&self, candidates: &[Candidate], limits: yaml::Limits, secrets: &mut Secrets) {
        let patches = candidates.iter().filter(|it| it.is_patch && it.format == Format::Binary);
        let paths: HashSet<_> = patches.map(|patch| &patch.path).collect();
        for plain in paths.into_iter().filter_map(|path| self.files.get(path)) {
            // The dialects differ on what `0755` or `yes` becomes. The build reports a malformed patch.
            for dialect in [Dialect::Resource, Dialect::Yaml11] {
                yaml::to_values(plain, dialect, limits).iter().flatten().for_each(|it| secrets.add(it));
            }
        }
    }
}

impl FileTree for Decrypted<'_> {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.tree.kind(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.files.get(path).map_or_else(|| self.tree.read(path), |plain| Ok(plain.to_vec()))
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        self.tree.list(path)
    }

    /// The shared parse cache is keyed by this hash. Were it the ciphertext's, a build without the
    /// key would find the plaintext there.
    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        self.files
            .get(path)
            .map_or_else(|| self.tree.content_hash(path), |plain| Ok(blake3::hash(plain).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::MemoryTree;

    #[test]
    fn each_value_of_a_binary_patch_is_a_secret() {
        let tree: MemoryTree = [("patch.enc", "")].into_iter().collect();
        let plain = b"spec: {value: first}\n---\n- {op: add, path: /a, value: second}\n".to_vec();
        let decrypted = Decrypted { tree: &tree, files: [("patch.enc".into(), plain.into())].into() };
        for (is_patch, want) in [(true, "*** ***"), (false, "first second")] {
            let mut secrets = Secrets::default();
            let candidate = Candidate { path: "patch.enc".into(), format: Format::Binary, is_patch };
            decrypted.add_patch_values(&[candidate], yaml::Limits::default(), &mut secrets);
            assert_eq!(secrets.mask("first second"), want);
        }
    }
}
