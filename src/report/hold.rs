//! The deletions that wait for an approval, as the condition `PruneHeld` tells of them.
//!
//! Clusters store both of its wordings, and the controller that wrote one may be older than this command.

use std::collections::HashSet;

use serde::Serialize;

use crate::api::names::APPROVE_PRUNE;
use crate::manifest::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hold {
    pub count: usize,
    pub groups: Vec<HeldObjects>,
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HeldObjects {
    pub because: String,
    /// The last may count the rest.
    pub objects: Vec<String>,
}

impl Hold {
    pub fn parse(message: &str) -> Option<Self> {
        let (list, advice) = message.rsplit_once("To delete them")?;
        let token = advice.split_once(APPROVE_PRUNE)?.1.rsplit(['=', ' ']).next()?.trim().into();
        let groups = list.strip_prefix("Not deleted:\n").map_or_else(|| of_sentences(list), of_lines);
        let counts = groups.iter().flat_map(|group| &group.objects).map(|it| left_out(it).unwrap_or(1));
        Some(Self { count: counts.fold(0, usize::saturating_add), groups, token })
    }

    /// Whether it counts objects that it does not name.
    pub fn is_abridged(&self) -> bool {
        self.objects().any(|it| left_out(it).is_some())
    }

    pub fn unnamed_among(&self, mut inventory: Vec<ObjectId>) -> Vec<ObjectId> {
        let named: HashSet<_> = self.objects().collect();
        inventory.retain(|id| !named.contains(&id.to_string()));
        inventory
    }

    fn objects(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().flat_map(|group| &group.objects)
    }
}

/// A Kustomization has a sentence for each reason.
fn of_sentences(list: &str) -> Vec<HeldObjects> {
    let groups = list.split("Not deleted because ").filter_map(|sentence| {
        let (because, objects) = sentence.trim_end_matches(['.', ' ']).rsplit_once(": ")?;
        let objects = objects.split(", ").flat_map(|it| it.split(". ")).map(String::from).collect();
        Some(HeldObjects { because: because.into(), objects })
    });
    groups.collect()
}

/// An RSync has a line for each object.
fn of_lines(list: &str) -> Vec<HeldObjects> {
    let mut groups = Vec::<HeldObjects>::new();
    for line in list.lines() {
        let (object, because) = line.split_once(": ").unwrap_or((line, "of these or other reasons"));
        match groups.iter_mut().find(|group| group.because == because) {
            Some(group) => group.objects.push(object.into()),
            None => groups.push(HeldObjects { because: because.into(), objects: vec![object.into()] }),
        }
    }
    groups
}

fn left_out(entry: &str) -> Option<usize> {
    entry.strip_prefix("and ")?.strip_suffix(" more")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hold_of_an_rsync_is_read_too() {
        let hold = Hold::parse(
            "Not deleted:\nSecret/a/b: they are marked lockstep.dev/prune: confirm\n\
             Namespace/a: Lockstep runs there\nSecret/a/c: they are marked lockstep.dev/prune: confirm\n\
             and 2 more\nTo delete them, set annotation lockstep.dev/approve-prune to 0a1b",
        )
        .unwrap();
        assert_eq!((hold.count, &*hold.token, hold.is_abridged()), (5, "0a1b", true));
        assert_eq!(hold.groups[0].objects, ["Secret/a/b", "Secret/a/c"]);
        assert_eq!(hold.groups[1].because, "Lockstep runs there");
    }

    #[test]
    fn a_hold_counts_the_objects_that_its_message_leaves_out() {
        let hold = Hold::parse(
            "Not deleted because they are marked lockstep.dev/prune: confirm: Secret/a/b, Secret/a/c, and 7 more. \
             Not deleted because Lockstep runs there: Namespace/a. \
             To delete them, annotate this Kustomization with lockstep.dev/approve-prune=0a1b",
        )
        .unwrap();
        assert_eq!((hold.count, &*hold.token), (10, "0a1b"));
        assert_eq!(hold.groups[0].because, "they are marked lockstep.dev/prune: confirm");
        assert_eq!(hold.groups[1].objects, ["Namespace/a"]);
    }
}
