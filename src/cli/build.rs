//! `lockstep build`: what `kustomize build` prints.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use parking_lot::Mutex;

use crate::kustomize::{self, HostTree, LoadRestrictor, Options, Resource};
use crate::manifest::{EntryKind, FileTree};
use crate::source::{BuildFetches, Limits, RemoteBases};

/// Linux's `PATH_MAX`.
const LONGEST_PATH: usize = 4096;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The directory that holds kustomization.yaml
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Which files a kustomization may read
    #[arg(long, value_enum, default_value_t)]
    load_restrictor: Restrictor,

    /// Write to this file, or one file per object if it is a directory
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Fail instead of fetching a Git repository or a URL
    #[arg(long)]
    no_remote_bases: bool,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Restrictor {
    /// Those in or below its own directory
    #[default]
    #[value(name = "LoadRestrictionsRootOnly")]
    RootOnly,
    /// Any
    #[value(name = "LoadRestrictionsNone")]
    None,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let load_restrictor = match args.load_restrictor {
        Restrictor::RootOnly => LoadRestrictor::RootOnly,
        Restrictor::None => LoadRestrictor::None,
    };
    let fetches = BuildFetches::new(Arc::new(RemoteBases::new(Limits::default())), None, || {});
    let remote = (!args.no_remote_bases).then(|| Arc::new(fetches) as _);
    let options = Options { load_restrictor, remote, ..Options::default() };
    let dir = args.dir.to_str().ok_or("the directory's path is not UTF-8")?;
    let current = env::current_dir().map_err(|error| format!("the current directory: {error}"))?;
    let disk = Disk {
        current: current.to_string_lossy().into_owned(),
        largest_file: options.limits.bytes_read,
        real_paths: Mutex::default(),
    };
    let resources = kustomize::build_on_host(&disk, dir, &options)?;
    match &args.output {
        Some(dir) if dir.is_dir() => write_each(&resources, dir)?,
        Some(file) => write_file(file, &kustomize::print(&resources)?)?,
        None => match io::stdout().write_all(kustomize::print(&resources)?.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            result => result?,
        },
    }
    // The process is about to end, and freeing a large tree takes as long as printing it.
    std::mem::forget(resources);
    Ok(())
}

fn write_each(resources: &[Resource], dir: &Path) -> Result<(), Failure> {
    let names = kustomize::file_names(resources);
    if let Some(name) = names.iter().find(|name| name.contains('/')) {
        return Err(format!("cannot write {name}: a file name cannot hold `/`").into());
    }
    let texts: Vec<_> = resources.iter().map(Resource::to_yaml).collect::<Result<_, _>>()?;
    names.iter().zip(texts).try_for_each(|(name, text)| write_file(&dir.join(name), &text))
}

fn write_file(path: &Path, text: &str) -> Result<(), Failure> {
    fs::write(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

/// The whole file system.
struct Disk {
    current: String,
    largest_file: u64,
    real_paths: Mutex<HashMap<String, String>>,
}

fn absolute(path: &str) -> PathBuf {
    Path::new("/").join(path)
}

fn kind_of(metadata: &fs::Metadata) -> EntryKind {
    if metadata.is_dir() { EntryKind::Directory } else { EntryKind::File }
}

impl FileTree for Disk {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        fs::metadata(absolute(path)).ok().as_ref().map(kind_of)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let file = fs::File::open(absolute(path))?;
        let (length, limit) = (file.metadata()?.len(), self.largest_file);
        if length > limit {
            return Err(io::Error::other(format!("the file exceeds the limit of {limit} bytes read")));
        }
        // A pipe or device has no length, so the read itself is capped too.
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(absolute(path))? {
            let entry = entry?;
            entries.push((
                entry.file_name().to_string_lossy().into_owned(),
                kind_of(&fs::metadata(entry.path())?),
            ));
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

impl HostTree for Disk {
    fn current_dir(&self) -> &str {
        &self.current
    }

    fn real_path(&self, path: &str) -> Option<String> {
        if path.is_empty() || path.len() > LONGEST_PATH {
            return path.is_empty().then(String::new);
        }
        // Resolving a whole path takes a system call for each of its parts.
        if let Some(known) = self.real_paths.lock().get(path) {
            return Some(known.clone());
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut real = absolute(&self.real_path(parent)?).join(name);
        if fs::symlink_metadata(&real).ok()?.is_symlink() {
            real = fs::canonicalize(real).ok()?;
        }
        let real = real.to_str()?.trim_start_matches('/').to_owned();
        self.real_paths.lock().insert(path.into(), real.clone());
        Some(real)
    }
}
