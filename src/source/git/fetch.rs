//! One fetch: a commit, and then its submodules.

use std::collections::{HashMap, VecDeque};

use gix::ObjectId;

use super::access::Access;
use super::line::Line;
use super::objects::Objects;
use super::reference::BRANCHES;
use super::server::{CommitTimes, Server};
use super::snapshot::Repository;
use super::{Error, Reference, Remote, Snapshot, submodules};
use crate::source::{LimitExceeded, Limits};

/// As in Flux.
const DEEPEST_SUBMODULE: usize = 10;
const MOST_SUBMODULES: usize = 1000;

/// The path of a submodule, which is empty for the root, and its URL.
type Origin = (String, String);

/// What the last fetch that succeeded brought.
#[derive(Default)]
pub(super) struct Earlier {
    objects: HashMap<Origin, Objects>,
    times: CommitTimes,
}

pub(super) struct Fetcher<'a> {
    pub line: Line,
    pub access: &'a mut Access,
    pub earlier: &'a mut Earlier,
    /// What is left of them: they hold for a commit and its submodules together.
    pub limits: Limits,
}

/// A repository of the snapshot, and where it came from.
struct Place {
    index: usize,
    remote: Remote,
    path: String,
    depth: usize,
}

impl Fetcher<'_> {
    pub fn default_branch(self, remote: &Remote) -> Result<String, Error> {
        let head = Server::new(&self.line, self.access, remote, self.limits).first_of(&["HEAD"])?;
        let branch = head.target.and_then(|target| target.strip_prefix(BRANCHES).map(str::to_owned));
        branch.ok_or_else(|| Error::NoSuchReference("HEAD".into()))
    }

    pub fn fetch(
        mut self,
        remote: &Remote,
        reference: &Reference,
        known_revision: Option<String>,
        with_submodules: bool,
    ) -> Result<Option<Snapshot>, Error> {
        let whole_limits = self.limits;
        let mut server = Server::new(&self.line, self.access, remote, self.limits);
        let (wanted, revision) = server.resolve(reference, &mut self.earlier.times)?;
        if known_revision.as_ref() == Some(&revision) {
            return Ok(None);
        }
        let key = (String::new(), remote.url.to_string());
        let objects = server.bring(&wanted, self.earlier.objects.get(&key))?;
        drop(server);
        let mut snapshot = Snapshot::new(self.admit(&objects)?, revision)?;
        // At once, so that a failing submodule does not make each retry fetch its parent again.
        self.earlier.objects.retain(|(path, _), _| !path.is_empty());
        self.earlier.objects.insert(key.clone(), objects.clone());
        let mut brought = HashMap::from([(key, objects)]);
        if with_submodules {
            self.add_submodules(&mut snapshot, remote, &mut brought, whole_limits)?;
        }
        self.earlier.objects = brought;
        Ok(Some(snapshot))
    }

    fn admit(&mut self, objects: &Objects) -> Result<Repository, Error> {
        let repository = Repository::survey(objects, self.limits, &self.line)?;
        self.limits.files -= repository.files;
        self.limits.bytes = self.limits.bytes.saturating_sub(objects.bytes());
        Ok(repository)
    }

    fn add_submodules(
        &mut self,
        snapshot: &mut Snapshot,
        remote: &Remote,
        brought: &mut HashMap<Origin, Objects>,
        whole_limits: Limits,
    ) -> Result<(), Error> {
        let mut parents =
            VecDeque::from([Place { index: 0, remote: remote.clone(), path: String::new(), depth: 0 }]);
        while let Some(parent) = parents.pop_front() {
            for declared in submodules::declared(&snapshot.repositories[parent.index])? {
                let path = format!("{}{}", parent.path, declared.path);
                let index = snapshot.repositories.len();
                let at = |cause| in_submodule(&path, cause, whole_limits);
                if parent.depth == DEEPEST_SUBMODULE || index > MOST_SUBMODULES {
                    let limits = format!(
                        "the limits are {MOST_SUBMODULES} submodules, {DEEPEST_SUBMODULE} levels deep"
                    );
                    return Err(at(Error::Transfer(limits)));
                }
                let remote = parent.remote.of_submodule(&declared.url).map_err(|cause| at(cause.into()))?;
                let key = (path.clone(), remote.url.to_string());
                let objects = self.submodule(&remote, declared.commit, &key).map_err(at)?;
                snapshot.repositories.push(self.admit(&objects).map_err(at)?);
                snapshot.repositories[parent.index].submodules.insert(declared.commit, index);
                brought.insert(key, objects);
                parents.push_back(Place { index, remote, path: format!("{path}/"), depth: parent.depth + 1 });
            }
        }
        Ok(())
    }

    /// One that has not moved costs no request.
    fn submodule(&mut self, remote: &Remote, commit: ObjectId, key: &Origin) -> Result<Objects, Error> {
        let earlier = self.earlier.objects.get(key);
        if let Some(unmoved) = earlier.filter(|earlier| earlier.tip.commit == commit) {
            return Ok(unmoved.clone());
        }
        let mut server = Server::new(&self.line, self.access, remote, self.limits);
        let wanted = server.any_commit(commit)?;
        server.bring(&wanted, earlier)
    }
}

/// A limit is named as the user set it, not by what was left of it.
fn in_submodule(path: &str, cause: Error, limits: Limits) -> Error {
    let cause = match cause {
        Error::TooLarge(LimitExceeded::Bytes(_)) => LimitExceeded::Bytes(limits.bytes).into(),
        Error::TooLarge(LimitExceeded::Files(_)) => LimitExceeded::Files(limits.files).into(),
        other => other,
    };
    Error::Submodule { path: path.into(), cause: Box::new(cause) }
}
