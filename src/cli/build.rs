//! `lockstep build`: what `kustomize build` prints.

use std::error::Error;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::kustomize::{self, HostTree, LoadRestrictor, Options, Resource};
use crate::manifest::{EntryKind, FileTree, check_file_size};
use crate::source::{BuildFetches, Limits, MAX_PATH_BYTES, RemoteBases};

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

/// Ends the process if it succeeds.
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
        found: Mutex::default(),
    };
    let resources = kustomize::build_on_host(&disk, dir, &options)?;
    match &args.output {
        Some(dir) if dir.is_dir() => write_each(&resources, dir)?,
        Some(file) => write_file(file, &kustomize::print(&resources)?)?,
        None => match write_out(&kustomize::print(&resources)?) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            result => result?,
        },
    }
    exit_without_freeing()
}

/// Freeing the objects takes as long as printing them, and the allocator tidies up on an ordinary exit.
#[expect(unsafe_code, reason = "the standard library has no exit that skips the handlers")]
fn exit_without_freeing() -> ! {
    // SAFETY: it takes no pointer, and all output has been written.
    unsafe { libc::_exit(0) }
}

fn write_out(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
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
    /// By the path that was asked for, so that each takes one system call.
    found: Mutex<HashMap<String, Found>>,
}

#[derive(Clone)]
struct Found {
    /// With its links followed.
    path: Arc<str>,
    kind: EntryKind,
    length: u64,
}

impl Disk {
    fn find(&self, path: &str) -> Option<Found> {
        if path.is_empty() {
            return Some(Found { path: "".into(), kind: EntryKind::Directory, length: 0 });
        }
        if path.len() > MAX_PATH_BYTES {
            return None;
        }
        if let Some(known) = self.found.lock().get(path) {
            return Some(known.clone());
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut real = match &*self.find(parent)?.path {
            "" => absolute(name),
            parent => ["/", parent, "/", name].concat().into(),
        };
        let mut metadata = fs::symlink_metadata(&real).ok()?;
        if metadata.is_symlink() {
            real = fs::canonicalize(real).ok()?;
            metadata = fs::metadata(&real).ok()?;
        }
        let found = Found {
            path: real.to_str()?.trim_start_matches('/').into(),
            kind: kind_of(&metadata),
            length: metadata.len(),
        };
        self.found.lock().insert(path.into(), found.clone());
        Some(found)
    }
}

fn absolute(path: &str) -> PathBuf {
    ["/", path].concat().into()
}

fn kind_of(metadata: &fs::Metadata) -> EntryKind {
    if metadata.is_dir() { EntryKind::Directory } else { EntryKind::File }
}

impl FileTree for Disk {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.find(path).map(|found| found.kind)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let file = fs::File::open(absolute(path))?;
        let (length, limit) = (self.find(path).map_or(0, |found| found.length), self.largest_file);
        check_file_size(length, limit)?;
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
        self.find(path).map(|found| String::from(&*found.path))
    }
}
