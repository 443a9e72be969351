//! The commits and faults of a seed. They depend on nothing else.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::repository::{Item, Kind, Repository};
use super::trap::{Mishap, Trap, Window};
use crate::support::Fault;

const COMMITS: usize = 8;
const PLAIN_KINDS: [Kind; 3] = [Kind::ConfigMap, Kind::Secret, Kind::PersistentVolumeClaim];
const WATCHED: [&str; 5] =
    ["kustomizations", "gitrepositories", "namespaces", "persistentvolumeclaims", "secrets"];

pub struct History {
    pub seed: u64,
    pub commits: Vec<Commit>,
}

pub struct Commit {
    pub repository: Repository,
    pub changes: Vec<String>,
    /// The objects that must never have been deleted, for as long as this commit is the latest.
    pub staying: BTreeSet<String>,
    pub trap: Option<Trap>,
    pub pace: Pace,
}

/// When the next commit lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    WhenSettled,
    /// As the trap springs: before a killed controller is back.
    AtTheFault,
    After(Duration),
}

impl History {
    pub fn of(seed: u64, restarts_api_server: bool) -> Self {
        let mut author = Author::new(seed);
        let mut commits = vec![author.draft(Author::first_commit)];
        while commits.len() < COMMITS {
            commits.push(author.draft(|author| author.next_commit(commits.len() + 1 == COMMITS)));
        }
        if restarts_api_server {
            // Every commit leads to a status.
            let trap = Trap { window: Window::Status, skip: 0, mishap: Mishap::RestartApiServer };
            let commit = &mut commits[author.rng.usize(1..COMMITS)];
            (commit.trap, commit.pace) = (Some(trap), Pace::WhenSettled);
        }
        Self { seed, commits }
    }

    pub fn last(&self) -> &Repository {
        &self.commits[COMMITS - 1].repository
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, Commit { changes, trap, pace, .. }) in self.commits.iter().enumerate() {
            writeln!(f, "commit {number}: {}\n    {trap:?}, next commit {pace:?}", changes.join("; "))?;
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Author {
    rng: Rng,
    repository: Repository,
    names_given: u32,
    changes: Vec<String>,
    /// What the latest change was about. People often take that back.
    subject: Option<String>,
    is_subject_interrupted: bool,
    deleted: Vec<(String, Item)>,
    moved: BTreeSet<String>,
    /// Objects that may rightly have been deleted at some time.
    excused: BTreeSet<String>,
}

impl Author {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            repository: Repository::new(format!("s{seed}")),
            names_given: 0,
            changes: Vec::new(),
            subject: None,
            is_subject_interrupted: false,
            deleted: Vec::new(),
            moved: BTreeSet::new(),
            excused: BTreeSet::new(),
        }
    }

    /// Draws until it has a commit that a controller could apply.
    fn draft(&mut self, write: impl Fn(&mut Self) -> Commit) -> Commit {
        loop {
            let mut trial = self.clone();
            let commit = write(&mut trial);
            if !commit.repository.waits_in_a_circle() {
                *self = trial;
                return commit;
            }
            self.rng = trial.rng;
        }
    }

    fn first_commit(&mut self) -> Commit {
        use Kind::{ConfigMap, Kustomization, Namespace, PersistentVolumeClaim, Secret};
        for kind in [
            Kustomization,
            Kustomization,
            Namespace,
            PersistentVolumeClaim,
            PersistentVolumeClaim,
            Secret,
            ConfigMap,
        ] {
            self.add(kind);
        }
        self.commit(None, Pace::WhenSettled)
    }

    fn next_commit(&mut self, is_last: bool) -> Commit {
        let subject = self.subject.take().filter(|name| self.repository.items.contains_key(name));
        if let Some(name) = subject.filter(|_| self.is_subject_interrupted && self.rng.u8(..3) > 0) {
            self.delete(&name);
        }
        if is_last || self.rng.bool() {
            self.mend();
        }
        let wanted = self.changes.len() + self.rng.usize(1..=2);
        while self.changes.len() < wanted {
            self.change(is_last);
        }
        let trap = (self.rng.u8(..6) > 0).then(|| self.trap());
        let pace = match self.rng.u8(..10) {
            0..5 if trap.is_some() => Pace::AtTheFault,
            5..7 => Pace::After(Duration::from_millis(self.rng.u64(..300))),
            _ => Pace::WhenSettled,
        };
        self.is_subject_interrupted = pace != Pace::WhenSettled;
        self.commit(trap, if is_last { Pace::WhenSettled } else { pace })
    }

    fn commit(&mut self, trap: Option<Trap>, pace: Pace) -> Commit {
        let repository = self.repository.clone();
        // Only kinds that hold data are kept for a peer that fails to build.
        self.excused.extend(repository.names(|name, item| {
            let mut lineage = repository.ancestors(name).map(String::as_str).chain([name]);
            item.kind == Kind::ConfigMap
                && lineage.any(|name| self.moved.contains(name))
                && repository.ancestors(name).any(|owner| repository.items[owner].is_broken)
        }));
        let staying = repository.names(|name, _| !self.excused.contains(name)).into_iter().collect();
        Commit { repository, changes: std::mem::take(&mut self.changes), staying, trap, pace }
    }

    /// Does nothing if the change that it draws is not possible.
    fn change(&mut self, must_stay_sound: bool) -> Option<()> {
        let any = self.rng.choice(self.repository.names(|_, item| item.owner.is_some()));
        match self.rng.u8(..20) {
            0..4 => {
                let kind = self.rng.choice(PLAIN_KINDS)?;
                self.add(kind);
            }
            4 => self.add(Kind::Namespace),
            5 => self.add(Kind::Kustomization),
            6..8 => self.edit(&any?),
            8..13 => self.move_elsewhere(&any?)?,
            13..15 => self.rename()?,
            15..17 if !must_stay_sound => self.spoil(&any?),
            17..19 => self.delete(&any?),
            _ => self.restore()?,
        }
        Some(())
    }

    fn new_name(&mut self, kind: Kind) -> String {
        self.names_given += 1;
        let word = match kind {
            Kind::Namespace => "space",
            Kind::ConfigMap => "map",
            Kind::Secret => "secret",
            Kind::PersistentVolumeClaim => "claim",
            Kind::Kustomization => "app",
        };
        format!("{}-{word}{}", self.repository.home, self.names_given)
    }

    fn add(&mut self, kind: Kind) {
        let (name, home) = (self.new_name(kind), self.repository.home.clone());
        let namespace = match kind {
            Kind::Namespace => String::new(),
            Kind::Kustomization => home,
            _ => self.rng.choice([self.repository.names_of(Kind::Namespace), vec![home]].concat()).unwrap(),
        };
        let owner = self.rng.choice(self.repository.names_of(Kind::Kustomization)).unwrap();
        self.changes.push(format!("add {namespace}/{name} to {owner}"));
        let item =
            Item { kind, namespace, owner: Some(owner), edition: 0, folder: name.clone(), is_broken: false };
        self.repository.items.insert(name.clone(), item);
        self.subject = Some(name);
    }

    fn item(&mut self, name: &str) -> &mut Item {
        self.repository.items.get_mut(name).unwrap()
    }

    fn edit(&mut self, name: &str) {
        self.item(name).edition += 1;
        self.changes.push(format!("edit {name}"));
    }

    fn move_elsewhere(&mut self, name: &str) -> Option<()> {
        let (repository, from) = (&self.repository, self.repository.items[name].owner.clone()?);
        let to = self.rng.choice(repository.names(|other, item| {
            let is_below = other == name || repository.ancestors(other).any(|owner| owner == name);
            item.kind == Kind::Kustomization && other != from && !is_below
        }))?;
        self.changes.push(format!("move {name} from {from} to {to}"));
        self.item(name).owner = Some(to);
        self.moved.insert(name.into());
        self.subject = Some(name.into());
        Some(())
    }

    /// Renames a Kustomization, its folder, or both.
    fn rename(&mut self) -> Option<()> {
        let children =
            self.repository.names(|_, item| item.kind == Kind::Kustomization && item.owner.is_some());
        let (old, new, what) =
            (self.rng.choice(children)?, self.new_name(Kind::Kustomization), self.rng.u8(..4));
        if what < 2 {
            self.item(&old).folder = new.clone();
            self.changes.push(format!("rename the folder of {old} to {new}"));
        }
        if what > 0 {
            for name in self.repository.names(|_, item| item.owner.as_ref() == Some(&old)) {
                self.item(&name).owner = Some(new.clone());
                self.moved.insert(name.clone());
                self.subject = Some(name);
            }
            let item = self.repository.items.remove(&old)?;
            self.changes.push(format!("rename {old} to {new}"));
            self.repository.items.insert(new, item);
        }
        Some(())
    }

    /// Breaks an object, or the build that renders it.
    fn spoil(&mut self, name: &str) {
        let owner = self.item(name).owner.clone().filter(|_| self.rng.bool());
        let name = owner.as_deref().unwrap_or(name);
        self.item(name).is_broken = true;
        self.changes.push(format!("break {name}"));
    }

    fn mend(&mut self) {
        for name in self.repository.names(|_, item| item.is_broken) {
            self.item(&name).is_broken = false;
            self.changes.push(format!("mend {name}"));
        }
    }

    fn delete(&mut self, name: &str) {
        let mut gone = self.repository.items.clone();
        self.repository.remove(name);
        gone.retain(|name, _| !self.repository.items.contains_key(name));
        self.changes.push(format!("delete {}", Vec::from_iter(gone.keys().cloned()).join(", ")));
        self.excused.extend(gone.keys().cloned());
        self.deleted.extend(gone.into_iter().filter(|(_, item)| item.kind != Kind::Namespace));
    }

    /// Brings back what was deleted last, perhaps while that deletion is under way.
    fn restore(&mut self) -> Option<()> {
        let (name, item) = self.deleted.pop()?;
        if item.namespace != self.repository.home && !self.repository.items.contains_key(&item.namespace) {
            return None;
        }
        let owner = self.rng.choice(self.repository.names_of(Kind::Kustomization))?;
        self.changes.push(format!("restore {name} to {owner}"));
        self.repository.items.insert(name, Item { owner: Some(owner), is_broken: false, ..item });
        Some(())
    }

    fn trap(&mut self) -> Trap {
        let rng = &mut self.rng;
        let (window, skip) = match (rng.u8(..10), self.subject.clone()) {
            (0..6, Some(name)) => (Window::WriteOf(name), 0),
            (0..3 | 6, _) => (Window::Write, rng.u32(..2)),
            (3..5 | 7..9, _) => (Window::Status, rng.u32(..5)),
            _ => (Window::Read, rng.u32(..3)),
        };
        let (short, long) =
            (Duration::from_millis(rng.u64(..500)), Duration::from_millis(rng.u64(500..2000)));
        let mishap = match rng.u8(..20) {
            0..5 => Mishap::Kill { server_acts: true },
            5 => Mishap::Kill { server_acts: false },
            6..9 => Mishap::Request(Fault::DropAnswer),
            9 => Mishap::Request(Fault::DropRequest),
            10..12 => Mishap::Request(Fault::DelayRequest(short)),
            12 => Mishap::Request(Fault::DelayAnswer(long)),
            13..16 => Mishap::Request(Fault::Refuse([409, 410, 429, 500][rng.usize(..4)])),
            16 => Mishap::ExpireWatches,
            17 => Mishap::CutConnections,
            _ => Mishap::StallWatches(WATCHED[rng.usize(..WATCHED.len())], long),
        };
        Trap { window, skip, mishap }
    }
}
