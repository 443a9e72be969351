//! The conversation with a Git server: list references, then ask for one pack.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;

use gix::bstr::ByteSlice;
use gix::odb::pack::{Bundle, bundle};
use gix::progress::Discard;
use gix::protocol::fetch::{Arguments, Response};
use gix::protocol::handshake::Ref;
use gix::protocol::ls_refs::RefPrefixes;
use gix::protocol::transport::client::blocking_io::Transport;
use gix::protocol::transport::{Protocol, Service};
use gix::protocol::{Command, Handshake, LsRefsCommand};

use super::Error;
use super::line::Line;
use super::objects::{HASH, Objects, Tip};
use crate::source::scratch::ScratchFolder;
use crate::source::{LimitExceeded, Limits};

/// A Git object is decoded in memory as a whole.
const MAX_OBJECT_BYTES: usize = 256 << 20;

pub(super) struct Listed {
    pub name: String,
    pub tip: Tip,
    /// What a symbolic reference names.
    pub target: Option<String>,
}

impl Listed {
    fn of(reference: &Ref) -> Option<Self> {
        let (name, object, peeled) = reference.unpack();
        let tip = Tip { object: object?.to_owned(), commit: peeled.or(object)?.to_owned() };
        let target =
            if let Ref::Symbolic { target, .. } = reference { Some(target.to_string()) } else { None };
        Some(Self { name: name.to_str().ok()?.into(), tip, target })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    None,
    Whole,
}

pub(super) struct Session {
    line: Line,
    transport: Box<dyn Transport>,
    handshake: Handshake,
}

impl Session {
    pub fn open(line: Line, mut transport: Box<dyn Transport>) -> Result<Self, Error> {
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
        Ok(Self { line, transport, handshake })
    }

    /// Whether a commit may be asked for that no reference names.
    pub fn serves_any_commit(&self) -> bool {
        self.handshake.server_protocol_version == Protocol::V2
            || self.handshake.capabilities.contains("allow-reachable-sha1-in-want")
    }

    /// The references whose names start with one of the prefixes.
    pub fn list(&mut self, prefixes: &[&str]) -> Result<Vec<Listed>, Error> {
        let select = |references: &[Ref]| {
            let is_wanted = |found: &&Ref| prefixes.iter().any(|it| found.unpack().0.starts_with_str(it));
            references.iter().filter(is_wanted).filter_map(Listed::of).collect()
        };
        // Before version 2 of the protocol, the handshake brings every reference.
        if let Some(references) = &self.handshake.refs {
            return Ok(select(references));
        }
        let mut wanted = RefPrefixes::new();
        wanted.extend(prefixes.iter().map(|prefix| (*prefix).into()));
        let command = LsRefsCommand::new(Some(wanted), &self.handshake.capabilities, agent());
        Ok(select(&command.invoke_blocking(&mut self.transport, &mut Discard, false)?))
    }

    fn arguments(&self, tips: &[Tip], history: History, earlier: Option<&Objects>) -> Arguments {
        let Handshake { server_protocol_version: version, capabilities, .. } = &self.handshake;
        let mut features = Command::Fetch.default_features(*version, capabilities);
        features.retain(|(name, _)| *name != "sideband-all");
        features.push(agent());
        let mut arguments = Arguments::new(*version, features, false);
        if *version == Protocol::V2 || capabilities.contains("no-progress") {
            arguments.add_feature("no-progress");
        }
        tips.iter().for_each(|tip| arguments.want(tip.object));
        // We have that commit but not its parents, and the server must know both.
        if let Some(earlier) = earlier.filter(|_| arguments.can_use_shallow()) {
            arguments.shallow(earlier.tip.commit);
            arguments.have(earlier.tip.commit);
        }
        if history == History::None && arguments.can_use_deepen() {
            arguments.deepen(1);
        }
        arguments
    }

    /// The pack lacks what `earlier` has.
    pub fn download(
        mut self,
        tips: &[Tip],
        history: History,
        earlier: Option<&Objects>,
        limits: Limits,
    ) -> Result<Bundle, Error> {
        let mut arguments = self.arguments(tips, history, earlier);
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
        self.line.expect_pack();
        let mut pack = reader.by_ref().take(limits.bytes);
        let objects = index(&mut pack, earlier, limits, &self.line);
        if objects.is_err() && pack.limit() == 0 {
            return Err(LimitExceeded::Bytes(limits.bytes).into());
        }
        objects.map_err(|error| complaint.take().map_or(error, Error::Transfer))
    }
}

fn agent() -> gix::protocol::command::Feature {
    ("agent", Some(concat!("git/lockstep-", env!("CARGO_PKG_VERSION")).into()))
}

/// Stores and verifies the pack. Its files are unlinked once mapped, so nothing stays behind.
fn index(
    pack: &mut impl BufRead,
    earlier: Option<&Objects>,
    limits: Limits,
    line: &Line,
) -> Result<Bundle, Error> {
    let mut header = [0; 12];
    pack.read_exact(&mut header)?;
    // The index is built in memory. A history has more objects than any one commit has files.
    let [.., a, b, c, d] = header;
    limits.check_files(u64::from(u32::from_be_bytes([a, b, c, d])) / 10)?;

    let folder = ScratchFolder::new()?;
    let options = bundle::write::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_OBJECT_BYTES),
        ..Default::default()
    };
    let written = Bundle::write_to_directory(
        &mut BufReader::new(header.chain(&mut *pack)),
        Some(folder.path()),
        &mut Discard,
        line.stop_flag(),
        earlier.map(Objects::reader),
        HASH,
        options,
    )?;
    // Reading the response to its end lets the connection be used again.
    io::copy(pack, &mut io::sink())?;
    let mut objects =
        written.to_bundle().ok_or_else(|| Error::Transfer("the server sent an empty pack".into()))??;
    objects.pack = objects.pack.with_alloc_limit_bytes(Some(MAX_OBJECT_BYTES));
    Ok(objects)
}
