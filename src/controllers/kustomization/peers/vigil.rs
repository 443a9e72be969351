//! Wakes a Kustomization when another that it waits for changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::{Key, Subscription, Whole};
use crate::controllers::kustomization::Pass;
use crate::manifest::ObjectId;

#[derive(Default)]
pub struct Vigil(BTreeMap<Key, Subscription<Whole>>);

impl Vigil {
    /// A new subscription wakes once, which covers a change since the others were read.
    pub fn keep<'a>(&mut self, pass: &Pass, awaited: impl IntoIterator<Item = &'a ObjectId>) {
        let mut before = std::mem::take(&mut self.0);
        for id in awaited.into_iter().filter(|id| id.group == KUSTOMIZE_GROUP) {
            self.0.entry(Key::new(&id.namespace, &id.name)).or_insert_with_key(|key| {
                before.remove(key).unwrap_or_else(|| {
                    let waker = pass.waker();
                    waker.wake();
                    pass.siblings().subscribe(key.clone(), Arc::new(move |_: &Key, _, _| waker.wake()))
                })
            });
        }
    }
}
