//! One repository: finds the commit that a reference means, and brings its objects.

use std::collections::HashMap;

use gix::ObjectId;
use gix::objs::{CommitRefIter, Kind};

use super::access::Access;
use super::line::Line;
use super::objects::{HASH, Objects, Tip};
use super::protocol::{History, Listed, Session};
use super::reference::{BRANCHES, TAGS};
use super::{Error, Reference, Remote};
use crate::source::Limits;
use crate::source::versions::Range;

/// When each commit was made, for those whose tags have the same version.
pub(super) type CommitTimes = HashMap<ObjectId, i64>;

pub(super) struct Wanted {
    pub tip: Tip,
    /// For a commit that no reference names: those in whose history it must be, and what to call them.
    within: Option<(Vec<Tip>, String)>,
}

impl Wanted {
    fn tip(tip: Tip) -> Self {
        Self { tip, within: None }
    }

    fn among(commit: ObjectId, listed: Vec<Listed>, name: String) -> Self {
        match listed.iter().find(|found| found.tip.commit == commit) {
            Some(found) => Self::tip(found.tip),
            None => {
                Self { tip: commit.into(), within: Some((listed.iter().map(|it| it.tip).collect(), name)) }
            }
        }
    }
}

pub(super) struct Server<'a> {
    line: &'a Line,
    access: &'a mut Access,
    remote: &'a Remote,
    limits: Limits,
    /// A download ends it.
    session: Option<Session>,
}

impl<'a> Server<'a> {
    pub fn new(line: &'a Line, access: &'a mut Access, remote: &'a Remote, limits: Limits) -> Self {
        Self { line, access, remote, limits, session: None }
    }

    fn take_session(&mut self) -> Result<Session, Error> {
        match self.session.take() {
            Some(session) => Ok(session),
            None => Session::open(self.line.clone(), self.access.connect(self.line, self.remote)?),
        }
    }

    fn session(&mut self) -> Result<&mut Session, Error> {
        let session = self.take_session()?;
        Ok(self.session.insert(session))
    }

    /// Also returns the revision.
    pub fn resolve(
        &mut self,
        reference: &Reference,
        times: &mut CommitTimes,
    ) -> Result<(Wanted, String), Error> {
        let wanted = match (reference, reference.pinned()?, reference.full_name()) {
            (Reference::Versions(range), ..) => {
                let Listed { name, tip, .. } = self.highest(range, times)?;
                return Ok((
                    Wanted::tip(tip),
                    Reference::Tag(name[TAGS.len()..].into()).revision(tip.commit),
                ));
            }
            (Reference::Any(_), Some(commit), _) => self.any_commit(commit)?,
            (Reference::Any(name), None, _) => {
                let name = if name.is_empty() { "HEAD" } else { name };
                // As in Git, a tag hides a branch of the same name.
                let meanings = ["", "refs/", TAGS, BRANCHES].map(|start| format!("{start}{name}"));
                Wanted::tip(self.first_of(&meanings.each_ref().map(String::as_str))?.tip)
            }
            (_, None, name) => Wanted::tip(self.first_of(&[&name.unwrap_or_default()])?.tip),
            (_, Some(commit), Some(name)) => {
                Wanted::among(commit, vec![self.first_of(&[&name])?], format!("'{name}'"))
            }
            (_, Some(commit), None) => Wanted::among(commit, self.all(&[BRANCHES])?, "any branch".into()),
        };
        let revision = reference.revision(wanted.tip.commit);
        Ok((wanted, revision))
    }

    /// A commit that need not be on any branch, if the server will send such a one.
    pub fn any_commit(&mut self, commit: ObjectId) -> Result<Wanted, Error> {
        if self.session()?.serves_any_commit() {
            return Ok(Wanted::tip(commit.into()));
        }
        Ok(Wanted::among(commit, self.all(&[BRANCHES, TAGS])?, "any branch or tag".into()))
    }

    pub fn first_of(&mut self, names: &[&str]) -> Result<Listed, Error> {
        let mut listed = self.session()?.list(names)?;
        match names.iter().find_map(|name| listed.iter().position(|found| found.name == *name)) {
            Some(position) => Ok(listed.swap_remove(position)),
            None => Err(self.unless_empty(Error::NoSuchReference(names[0].into()))),
        }
    }

    /// Never empty.
    fn all(&mut self, prefixes: &[&str]) -> Result<Vec<Listed>, Error> {
        match self.session()?.list(prefixes)? {
            listed if listed.is_empty() => {
                Err(self.unless_empty(Error::NoSuchReference(format!("{}*", prefixes[0]))))
            }
            listed => Ok(listed),
        }
    }

    fn unless_empty(&mut self, missing: Error) -> Error {
        match self.session().and_then(|session| session.list(&[BRANCHES, TAGS])) {
            Ok(listed) if listed.is_empty() => Error::Empty,
            Ok(_) => missing,
            Err(error) => error,
        }
    }

    /// Among tags of the same version, that of the latest commit wins.
    fn highest(&mut self, range: &Range, times: &mut CommitTimes) -> Result<Listed, Error> {
        let tied = range.highest(self.session()?.list(&[TAGS])?, |tag| &tag.name[TAGS.len()..]);
        times.retain(|commit, _| tied.iter().any(|tag| tag.tip.commit == *commit));
        let undated =
            Vec::from_iter(tied.iter().map(|tag| tag.tip).filter(|tip| !times.contains_key(&tip.commit)));
        if let Some(&first) =
            undated.first().filter(|first| tied.iter().any(|tag| tag.tip.commit != first.commit))
        {
            let pack = self.take_session()?.download(&undated, History::None, None, self.limits)?;
            let reader = Objects::new(pack, first).reader();
            for Tip { commit, .. } in undated {
                let data = reader.read(commit, Kind::Commit)?;
                times.insert(commit, CommitRefIter::from_bytes(&data, HASH).committer()?.seconds());
            }
        }
        let latest =
            tied.into_iter().max_by_key(|tag| (times.get(&tag.tip.commit).copied(), tag.name.clone()));
        latest.ok_or_else(|| self.unless_empty(Error::NoSuchVersion))
    }

    /// Asks only for what `earlier` lacks. Should that fail, as with a server that counts on more history
    /// than we have, it asks for everything.
    pub fn bring(&mut self, wanted: &Wanted, earlier: Option<&Objects>) -> Result<Objects, Error> {
        if let Some(earlier) = earlier {
            if earlier.tip == wanted.tip && wanted.within.is_none() {
                return Ok(earlier.clone());
            }
            let news = self.download(wanted, Some(earlier));
            match news.and_then(|news| earlier.followed_by(&news, self.limits, self.line)) {
                Ok(objects) => return Ok(objects),
                Err(error) => {
                    tracing::debug!(%error, "Cannot fetch only what is new, and will fetch everything")
                }
            }
        }
        self.download(wanted, None)
    }

    fn download(&mut self, wanted: &Wanted, earlier: Option<&Objects>) -> Result<Objects, Error> {
        let (tips, history) = match &wanted.within {
            Some((tips, _)) => (&tips[..], History::Whole),
            None => (std::slice::from_ref(&wanted.tip), History::None),
        };
        let objects =
            Objects::new(self.take_session()?.download(tips, history, earlier, self.limits)?, wanted.tip);
        match &wanted.within {
            Some((_, name)) if !objects.has(&wanted.tip.commit) => Err(Error::NotInHistory(name.clone())),
            _ => Ok(objects),
        }
    }
}
