//! What `.gitmodules` says.

use std::collections::HashSet;

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::objs::Kind;
use gix::objs::tree::EntryKind;

use super::Error;
use super::objects::entries;
use super::snapshot::Repository;

const LONGEST_FILE: usize = 1 << 20;

pub(super) struct Declared {
    pub path: String,
    pub url: String,
    pub commit: ObjectId,
}

/// Those that both the file and the tree have.
pub(super) fn declared(repository: &Repository) -> Result<Vec<Declared>, Error> {
    if repository.links.is_empty() {
        return Ok(Vec::new());
    }
    let root = repository.reader.read(repository.tree, Kind::Tree)?;
    let is_file = |kind| matches!(kind, EntryKind::Blob | EntryKind::BlobExecutable);
    let file = entries(&root)?.into_iter().find(|it| it.filename == ".gitmodules" && is_file(it.mode.kind()));
    let Some(file) = file else { return Ok(Vec::new()) };
    let text = repository.reader.read(file.oid.to_owned(), Kind::Blob)?;
    // The parser's message would quote the line, and a URL may hold a password.
    let parsed =
        Some(text.as_bstr()).filter(|text| text.len() <= LONGEST_FILE).map(gix::config::File::try_from);
    let Some(Ok(config)) = parsed else {
        return Err(Error::Transfer(format!(".gitmodules is malformed, or exceeds {LONGEST_FILE} bytes")));
    };
    let sections = config.sections_by_name("submodule").into_iter().flatten();
    let found = sections.filter_map(|section| {
        let path = section.value("path")?.to_string().trim_end_matches('/').to_owned();
        let url = section.value("url").unwrap_or_default().to_string();
        Some(Declared { commit: *repository.links.get(&path)?, path, url })
    });
    let found = Vec::from_iter(found);
    match unlisted_twin(repository, &found) {
        Some(path) => Err(Error::Transfer(format!(
            "'{path}' is at the commit of a submodule, but .gitmodules does not list it"
        ))),
        None => Ok(found),
    }
}

/// A snapshot finds a submodule by its commit, so it would fill this folder too, which Flux leaves empty.
fn unlisted_twin<'a>(repository: &'a Repository, declared: &[Declared]) -> Option<&'a String> {
    let (paths, commits): (HashSet<&String>, HashSet<ObjectId>) =
        declared.iter().map(|it| (&it.path, it.commit)).unzip();
    let twins =
        repository.links.iter().filter(|&(path, commit)| commits.contains(commit) && !paths.contains(path));
    twins.map(|(path, _)| path).min()
}
