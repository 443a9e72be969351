//! What the `git` program knows of a folder. Only its plumbing runs, so no filter or hook does.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::process::{Command, Stdio};

fn git(folder: &Path, arguments: &[&str], input: Stdio) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    // A partial clone would fetch the files that it lacks.
    command.env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_LAZY_FETCH", "1");
    let output = command.current_dir(folder).args(arguments).stdin(input).output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "git says: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(output.stdout)
}

fn words(folder: &Path, arguments: &[&str]) -> io::Result<Vec<String>> {
    let output = git(folder, arguments, Stdio::null())?;
    Ok(String::from_utf8_lossy(&output).split_whitespace().map(Into::into).collect())
}

/// The URLs of its remotes, and the branch that is checked out. A folder need not be a checkout.
pub fn remotes_and_branch(folder: &Path) -> (Vec<String>, Option<String>) {
    // A folder inside a checkout is not the repository that those URLs name.
    if !folder.join(".git").exists() {
        return Default::default();
    }
    let settings = words(folder, &["config", "--get-regexp", r"^remote\..*\.url$"]).unwrap_or_default();
    let branch = words(folder, &["symbolic-ref", "--short", "HEAD"]).unwrap_or_default().pop();
    (settings.into_iter().skip(1).step_by(2).collect(), branch)
}

/// Writes the files that `folder` had at `reference` into `target`, and returns the commit.
pub fn export(folder: &Path, reference: &str, target: &Path) -> io::Result<String> {
    let commit = format!("{reference}^{{commit}}");
    let commit = words(folder, &["rev-parse", "--verify", "--end-of-options", &commit])?.concat();
    let listing = git(folder, &["ls-tree", "-r", "-z", &commit], Stdio::null())?;
    // An artifact holds neither links nor submodules.
    let files =
        listing.split(|&byte| byte == 0).filter(|entry| entry.starts_with(b"100")).filter_map(|entry| {
            let mut fields = entry.splitn(4, |byte| b" \t".contains(byte));
            Some((fields.nth(2)?, Path::new(OsStr::from_bytes(fields.next()?))))
        });
    let files = Vec::from_iter(files);
    let mut wanted = tempfile::tempfile()?;
    wanted.write_all(&Vec::from_iter(files.iter().flat_map(|(blob, _)| [blob, &b"\n"[..]].concat())))?;
    wanted.rewind()?;
    let mut blobs = &git(folder, &["cat-file", "--batch=%(objectsize)"], wanted.into())?[..];
    for (_, path) in files {
        let unreadable = || io::Error::other(format!("this clone lacks {}", path.display()));
        let mut size = String::new();
        blobs.read_line(&mut size)?;
        let size = size.trim().parse().map_err(|_| unreadable())?;
        if !path.components().all(|step| matches!(step, Component::Normal(_))) {
            return Err(io::Error::other(format!("the path {} leaves the repository", path.display())));
        }
        let path = target.join(path);
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        io::copy(&mut (&mut blobs).take(size), &mut fs::File::create(path)?)?;
        blobs.skip_until(b'\n')?;
    }
    Ok(commit)
}
