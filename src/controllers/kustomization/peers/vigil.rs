//! Wakes a Kustomization when another that it waits for changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Key, Subscription, Whole};
use crate::controllers::kustomization::Pass;
use crate::manifest::ObjectId;

#[derive(Default)]
pub struct Vigil(Option<(BTreeSet<Key>, Subscription<Whole>)>);

impl Vigil {
    /// A new subscription wakes once, which covers a change since the others were read.
    pub fn keep<'a>(&mut self, pass: &Pass, awaited: impl IntoIterator<Item = &'a ObjectId>) {
        let keys: BTreeSet<_> = awaited.into_iter().map(|id| Key::new(&id.namespace, &id.name)).collect();
        self.0.take_if(|(known, _)| *known != keys);
        if self.0.is_none() && !keys.is_empty() {
            let (waker, awaited) = (pass.waker(), keys.clone());
            let listener = move |key: &Key, _: Option<&Whole>, _: Option<&Whole>| {
                if awaited.contains(key) {
                    waker.wake();
                }
            };
            self.0 = Some((keys, pass.siblings().subscribe_to_all(Arc::new(listener))));
            pass.waker().wake();
        }
    }
}
