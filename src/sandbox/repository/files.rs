//! The files of one artifact, each with its place in the repository.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::kustomize::{KUSTOMIZATION_FILE_NAMES, RemoteBase};
use crate::manifest::yaml::{self, Dialect};
use crate::manifest::{EntryKind, FileTree, MemoryTree};
use crate::render::resolve;
use crate::source::Limits;

#[derive(Clone)]
pub struct File {
    pub content: Bytes,
    /// Its path in the repository, unless it comes from another.
    pub origin: Option<String>,
    /// What the repository has, if remote bases were taken out of `content`.
    pub with_remote_bases: Option<Bytes>,
}

impl File {
    pub fn as_written(&self) -> &[u8] {
        self.with_remote_bases.as_ref().unwrap_or(&self.content)
    }
}

pub struct Files {
    pub by_path: BTreeMap<String, File>,
    /// Of the paths and contents.
    pub hash: String,
    /// The same paths with no content, which imply the folders.
    layout: MemoryTree,
}

impl Files {
    pub fn new(by_path: BTreeMap<String, File>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for (path, file) in &by_path {
            hasher.update(format!("{path}\0{}\0", file.content.len()).as_bytes()).update(&file.content);
        }
        let layout = by_path.keys().map(|path| (path.as_str(), "")).collect();
        Self { by_path, hash: hasher.finalize().to_string(), layout }
    }

    pub fn from_tarball(tarball: &[u8], is_of_repository: bool) -> io::Result<Self> {
        let mut archive = tar::Archive::new(GzDecoder::new(tarball).take(Limits::default().bytes));
        let mut by_path = BTreeMap::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                let (path, mut content) = (clean(&String::from_utf8_lossy(&entry.path_bytes())), Vec::new());
                entry.read_to_end(&mut content)?;
                let origin = is_of_repository.then(|| path.clone());
                by_path.insert(path, File { content: content.into(), origin, with_remote_bases: None });
            }
        }
        Ok(Self::new(by_path))
    }

    pub fn write_tarball(&self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::fast()));
        for (path, file) in &self.by_path {
            let mut header = tar::Header::new_gnu();
            header.set_size(file.content.len() as u64);
            header.set_mode(0o600);
            archive.append_data(&mut header, path, &file.content[..])?;
        }
        archive.into_inner()?.finish().map(drop)
    }

    /// The files at any depth, each by its path from `folder`.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &File)> + use<'_> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let from_prefix = self.by_path.range(prefix.clone()..);
        from_prefix.map_while(move |(path, file)| Some((path.strip_prefix(&prefix)?, file)))
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.kind(&clean(path)) == Some(EntryKind::Directory)
    }

    /// The documents of the YAML files that mention `word`, each with its path. A build reports bad files.
    pub fn documents<'a>(&'a self, word: &'a str) -> impl Iterator<Item = (&'a str, Value)> {
        let mentions = move |(path, file): &(&String, &File)| {
            (path.ends_with(".yaml") || path.ends_with(".yml"))
                && memchr::memmem::find(&file.content, word.as_bytes()).is_some()
        };
        self.by_path.iter().filter(mentions).flat_map(|(path, file)| {
            documents(&file.content).unwrap_or_default().into_iter().map(|document| (path.as_str(), document))
        })
    }

    /// What `folder` holds. With `is_offline`, its kustomization files lose their remote bases and URLs, so that
    /// the rest can still be built.
    pub fn part(&self, folder: &str, is_offline: bool) -> Self {
        let part = self.below(folder).map(|(path, file)| {
            let mut file = file.clone();
            let local = is_offline.then(|| self.without_remote_bases(&join(folder, path), &file));
            file.with_remote_bases =
                local.flatten().map(|text| std::mem::replace(&mut file.content, text.into()));
            (path.to_owned(), file)
        });
        Self::new(part.collect())
    }

    fn without_remote_bases(&self, path: &str, file: &File) -> Option<String> {
        KUSTOMIZATION_FILE_NAMES.contains(&file_name(path)).then_some(())?;
        let is_remote = |entry: &str| {
            (entry.contains("://") || RemoteBase::parse(entry).is_some())
                && self.kind(&join(parent(path), entry)).is_none()
        };
        let mut kustomization = documents(&file.content).ok()?.into_iter().next()?;
        let mut removed = 0;
        for field in ["resources", "bases", "components"] {
            if let Some(Value::Array(entries)) = kustomization.get_mut(field) {
                removed += entries.extract_if(.., |entry| entry.as_str().is_some_and(is_remote)).count();
            }
        }
        for field in ["configMapGenerator", "secretGenerator"] {
            let generators = kustomization.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten();
            for inputs in generators.filter_map(|generator| generator.get_mut("files")?.as_array_mut()) {
                removed +=
                    inputs.extract_if(.., |it| it.as_str().is_some_and(|it| it.contains("://"))).count();
            }
        }
        (removed > 0).then(|| {
            // kustomize refuses a file with nothing in it.
            kustomization["metadata"] = serde_json::json!({"name": "without-remote-bases"});
            kustomization.to_string()
        })
    }
}

impl FileTree for Files {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.layout.kind(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.by_path.get(path).map(|file| file.content.to_vec()).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        self.layout.list(path)
    }
}

pub fn documents(text: &[u8]) -> Result<Vec<Value>, yaml::Error> {
    yaml::to_values(text, Dialect::Yaml11, yaml::Limits::default())
}

/// With no `.`, `..` or slash at either end. The root is empty.
pub fn clean(path: &str) -> String {
    join("", path)
}

pub fn join(folder: &str, relative: &str) -> String {
    resolve(folder, relative).0
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The folders that hold `path`, from the root down.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    [""].into_iter().chain(path.match_indices('/').map(|(end, _)| &path[..end]))
}

#[cfg(test)]
impl Files {
    pub fn of(files: &[(&str, &str)]) -> Self {
        let file = |&(path, text): &(&str, &str)| {
            let (content, origin) = (text.to_owned().into(), Some(path.to_owned()));
            (path.to_owned(), File { content, origin, with_remote_bases: None })
        };
        Self::new(files.iter().map(file).collect())
    }
}
