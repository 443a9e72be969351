//! The conversation with a Git server: list references, then ask for one pack.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::odb::pack::{Bundle, bundle};
use gix::progress::Discard;
use gix::protocol::fetch::{Arguments, Response};
use gix::protocol::handshake::Ref;
use gix::protocol::ls_refs::RefPrefixes;
use gix::protocol::transport::client::blocking_io::http::Transport;
use gix::protocol::transport::{Protocol, Service};
use gix::protocol::{Command, Handshake, LsRefsCommand};

use super::reference::{BRANCHES, TAGS};
use super::transport::Connection;
use super::{Error, Reference, Snapshot};
use crate::source::{LimitExceeded, Limits};

/// A Git object is decoded in memory as a whole.
const MAX_OBJECT_BYTES: usize = 256 << 20;

/// A reference on the server.
#[derive(Clone, Copy)]
struct Tip {
    /// For an annotated tag, the tag object.
    object: ObjectId,
    commit: ObjectId,
}

impl Tip {
    fn of(reference: &Ref) -> Option<Self> {
        let (_, object, peeled) = reference.unpack();
        Some(Self { object: object?.to_owned(), commit: peeled.or(object)?.to_owned() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    None,
    Whole,
}

pub(super) struct Session {
    connection: Connection,
    transport: Transport<Connection>,
    handshake: Handshake,
    limits: Limits,
}

impl Session {
    pub fn open(connection: Connection, limits: Limits) -> Result<Self, Error> {
        let url = gix::url::parse(connection.url().as_str())?;
        let mut transport = Transport::new_http(connection.clone(), url, Protocol::V2, false);
        // The connection sends credentials unasked, and there are no others to look for.
        let no_credentials = |_| Ok(None);
        let handshake = gix::protocol::handshake(
            &mut transport,
            Service::UploadPack,
            no_credentials,
            Vec::new(),
            &mut Discard,
        )?;
        let format = handshake.capabilities.capability("object-format");
        if format.is_some_and(|format| format.supports("sha1") == Some(false)) {
            return Err(Error::Transfer("only repositories with SHA-1 object names are supported".into()));
        }
        Ok(Self { connection, transport, handshake, limits })
    }

    pub fn fetch(
        mut self,
        reference: &Reference,
        known_revision: Option<&str>,
    ) -> Result<Option<Snapshot>, Error> {
        let name = reference.full_name();
        let tips = self.tips(name.as_deref())?;
        let commit = reference.pinned()?.unwrap_or(tips[0].commit);
        let revision = reference.revision(commit);
        if known_revision == Some(&revision) {
            return Ok(None);
        }
        let objects = match tips.iter().find(|tip| tip.commit == commit) {
            Some(tip) => self.download(&[*tip], History::None)?,
            None => {
                let objects = self.download(&tips, History::Whole)?;
                if objects.index.lookup(commit).is_none() {
                    return Err(Error::NotInHistory(
                        name.map_or("any branch".into(), |name| format!("'{name}'")),
                    ));
                }
                objects
            }
        };
        Ok(Some(Snapshot::new(objects, commit, revision)?))
    }

    pub fn fetch_named(mut self, name: &str, known_commit: Option<&str>) -> Result<Option<Snapshot>, Error> {
        let tip = match ObjectId::from_hex(name.as_bytes()) {
            Ok(commit) => Tip { object: commit, commit },
            Err(_) => self.named_tip(if name.is_empty() { "HEAD" } else { name })?,
        };
        if known_commit == Some(&tip.commit.to_string()) {
            return Ok(None);
        }
        let objects = self.download(&[tip], History::None)?;
        Ok(Some(Snapshot::new(objects, tip.commit, name.into())?))
    }

    /// As in Git, a tag hides a branch of the same name.
    fn named_tip(&mut self, name: &str) -> Result<Tip, Error> {
        Reference::Branch(name.into())
            .validate()
            .or_else(|error| if name == "HEAD" { Ok(()) } else { Err(error) })?;
        let meanings = ["", "refs/", TAGS, BRANCHES].map(|start| format!("{start}{name}"));
        let listed = self.list(&meanings.each_ref().map(String::as_str))?;
        let tip = meanings
            .iter()
            .find_map(|meaning| Tip::of(listed.iter().find(|found| found.unpack().0 == meaning)?));
        tip.ok_or_else(|| Error::NoSuchReference(name.into()))
    }

    pub fn default_branch(mut self) -> Result<String, Error> {
        let branch = self.list(&["HEAD"])?.into_iter().find_map(|reference| match reference {
            Ref::Symbolic { target, .. } => Some(target.to_str().ok()?.strip_prefix(BRANCHES)?.to_owned()),
            _ => None,
        });
        branch.ok_or_else(|| Error::NoSuchReference("HEAD".into()))
    }

    /// The reference of that name, or without one all branches. Never empty.
    fn tips(&mut self, name: Option<&str>) -> Result<Vec<Tip>, Error> {
        let listed = self.list(&[name.unwrap_or(BRANCHES)])?;
        let named = listed.iter().filter(|found| name.is_none_or(|name| found.unpack().0 == name));
        let tips: Vec<_> = named.filter_map(Tip::of).collect();
        if !tips.is_empty() {
            return Ok(tips);
        }
        if self.list(&[BRANCHES, TAGS])?.is_empty() {
            return Err(Error::Empty);
        }
        Err(Error::NoSuchReference(name.map_or_else(|| format!("{BRANCHES}*"), str::to_owned)))
    }

    /// The references whose names start with one of the prefixes.
    fn list(&mut self, prefixes: &[&str]) -> Result<Vec<Ref>, Error> {
        let is_wanted = |found: &&Ref| prefixes.iter().any(|prefix| found.unpack().0.starts_with_str(prefix));
        // Before version 2 of the protocol, the handshake brings every reference.
        if let Some(references) = &self.handshake.refs {
            return Ok(references.iter().filter(is_wanted).cloned().collect());
        }
        let mut wanted = RefPrefixes::new();
        wanted.extend(prefixes.iter().map(|prefix| (*prefix).into()));
        let command = LsRefsCommand::new(Some(wanted), &self.handshake.capabilities, agent());
        let mut references = command.invoke_blocking(&mut self.transport, &mut Discard, false)?;
        references.retain(|found| is_wanted(&found));
        Ok(references)
    }

    fn arguments(&self, tips: &[Tip], history: History) -> Arguments {
        let Handshake { server_protocol_version: version, capabilities, .. } = &self.handshake;
        let mut features = Command::Fetch.default_features(*version, capabilities);
        features.retain(|(name, _)| *name != "sideband-all");
        features.push(agent());
        let mut arguments = Arguments::new(*version, features, false);
        if *version == Protocol::V2 || capabilities.contains("no-progress") {
            arguments.add_feature("no-progress");
        }
        tips.iter().for_each(|tip| arguments.want(tip.object));
        if history == History::None && arguments.can_use_deepen() {
            arguments.deepen(1);
        }
        arguments
    }

    fn download(&mut self, tips: &[Tip], history: History) -> Result<Bundle, Error> {
        let mut arguments = self.arguments(tips, history);
        let complaint = RefCell::new(None);
        let mut reader = arguments.send(&mut self.transport, true).map_err(gix::Error::from_error)?;
        if !Response::from_line_reader(self.handshake.server_protocol_version, &mut reader, true, false)?
            .has_pack()
        {
            return Err(Error::Transfer("the server sent no pack".into()));
        }
        reader.set_progress_handler(Some(Box::new(|is_error, text| {
            if is_error {
                complaint.replace(Some(format!("the server reports: {}", text.trim().as_bstr())));
            }
            ControlFlow::Continue(())
        })));
        self.connection.lift_size_limit();
        let mut pack = reader.by_ref().take(self.limits.bytes);
        let objects = index(&mut pack, self.limits, &self.connection);
        if objects.is_err() && pack.limit() == 0 {
            return Err(LimitExceeded::Bytes(self.limits.bytes).into());
        }
        objects.map_err(|error| complaint.take().map_or(error, Error::Transfer))
    }
}

fn agent() -> gix::protocol::command::Feature {
    ("agent", Some(concat!("git/lockstep-", env!("CARGO_PKG_VERSION")).into()))
}

/// Stores and verifies the pack. Its files are unlinked once mapped, so nothing stays behind.
fn index(pack: &mut impl BufRead, limits: Limits, connection: &Connection) -> Result<Bundle, Error> {
    let mut header = [0; 12];
    pack.read_exact(&mut header)?;
    // The index is built in memory. A history has more objects than any one commit has files.
    let [.., a, b, c, d] = header;
    limits.check_files(u64::from(u32::from_be_bytes([a, b, c, d])) / 10)?;

    let folder = tempfile::tempdir()?;
    let options = bundle::write::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_OBJECT_BYTES),
        ..Default::default()
    };
    let written = Bundle::write_to_directory(
        &mut BufReader::new(header.chain(&mut *pack)),
        Some(folder.path()),
        &mut Discard,
        &connection.stop().computing,
        None::<gix::objs::find::Never>,
        gix::hash::Kind::Sha1,
        options,
    )?;
    // Reading the response to its end lets the connection be used again.
    io::copy(pack, &mut io::sink())?;
    let mut objects =
        written.to_bundle().ok_or_else(|| Error::Transfer("the server sent an empty pack".into()))??;
    objects.pack = objects.pack.with_alloc_limit_bytes(Some(MAX_OBJECT_BYTES));
    Ok(objects)
}
