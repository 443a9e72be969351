//! Which values of a Kustomization's objects are secret, before a change and after it.

use std::collections::HashMap;

use super::inheritance::{Provider, handed_on, inherited};
use super::roster::{Member, Roster, spec_of};
use super::{Outlook, Preview};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::cluster::Key;
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::references::variable_sources;
use crate::controllers::kustomization::{FLUX, references};
use crate::manifest::ObjectId;
use crate::redact::Secrets;
use crate::sync::Foreseen;

impl Preview {
    pub(super) async fn learn_secrets(
        &self,
        roster: &Roster,
        member: &Member,
        outlook: &mut Outlook,
    ) -> Result<(), Problem> {
        let key = &outlook.key;
        outlook.secrets = roster.inherited(key, member);
        let inherits = !outlook.secrets.is_empty();
        member.build.iter().for_each(|build| outlook.secrets.add_all(&build.secrets));
        let Some(spec) = live_spec(roster, key) else { return Ok(()) };
        outlook.has_unknown_secrets = inherits || reads_secrets(key, &spec);
        outlook.secrets.extend(self.values(key, &spec, true).await?);

        // What was handed on, and is no more, is in no new build. It is still in the live objects.
        let (was, is) = (handed_on(&spec), handed_on(&member.spec));
        let sources = variable_sources(key, &spec);
        let is_kept = |source| variable_sources(key, &member.spec).contains(source);
        let proposal = self.controller.proposal.as_ref();
        let is_proposed = |holder| proposal.is_some_and(|it| it.variables(holder).is_some());
        let ancestors = ancestors(roster, key);
        let is_rebuilt = |key| roster.members.get(key).is_some_and(|it: &Member| it.build.is_ok());
        if was == is
            && sources.iter().all(|source| source.0 || (is_kept(source) && !is_proposed(source)))
            && ancestors.iter().all(|(key, _)| is_rebuilt(key))
        {
            return Ok(());
        }
        let received = self.values(key, &spec, false).await?.concat() + &was;
        for (ancestor, spec) in &ancestors {
            let values = self.values(ancestor, spec, true).await;
            outlook.has_unknown_secrets |= values.is_err() || (reads_secrets(ancestor, spec) && was != is);
            let mut theirs = Secrets::default();
            theirs.extend(values.unwrap_or_default());
            if theirs.mask(&received) != received {
                outlook.secrets.add_all(&theirs);
                outlook.has_unknown_secrets = true;
            }
        }
        Ok(())
    }

    /// An object that changes hands holds the secrets of the Kustomization that applied it last.
    pub(super) async fn learn_from_former_owners(&self, roster: &Roster, outlook: &mut Outlook) {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for (id, foreseen) in &outlook.applied {
            if let Foreseen::Configured { compared: Some(forms), .. } | Foreseen::Recreated(Some(forms)) =
                foreseen
                && let Some(owner) = (FLUX.read_owner)(&forms[0]["metadata"])
            {
                by_owner.entry(Key::new(&owner.namespace, &owner.name)).or_default().push(id.clone());
            }
        }
        by_owner.remove(&outlook.key);
        for (owner, ids) in by_owner {
            for key in roster.lineage(&owner) {
                let spec = live_spec(roster, &key);
                if spec.as_ref().is_none_or(|spec| reads_secrets(&key, spec)) {
                    outlook.taken_with_unknown_secrets.extend(ids.iter().cloned());
                }
                if let Some(spec) = spec {
                    // Those that cannot be read count among the unknown.
                    outlook.secrets.extend(self.values(&key, &spec, true).await.unwrap_or_default());
                }
            }
        }
    }

    /// Of the live Secrets, or of the live ConfigMaps, that give it variables.
    pub(super) async fn values(
        &self,
        key: &Key,
        spec: &KustomizationSpec,
        of_secrets: bool,
    ) -> Result<Vec<String>, Problem> {
        let mut values = Vec::new();
        for (_, source) in
            variable_sources(key, spec).into_iter().filter(|(is_secret, _)| *is_secret == of_secrets)
        {
            let entries = references::read(&self.controller.cluster.client, of_secrets, &source, true).await;
            let entries = entries
                .map_err(|error| Problem::Reference { message: error.to_string(), is_unanswered: false })?;
            values.extend(entries.values().map(|value| String::from_utf8_lossy(value).replace('\n', "")));
        }
        Ok(values)
    }
}

fn live_spec(roster: &Roster, key: &Key) -> Option<KustomizationSpec> {
    spec_of(roster.live.get(key)?)
}

fn reads_secrets(key: &Key, spec: &KustomizationSpec) -> bool {
    spec.decryption.is_some() || variable_sources(key, spec).iter().any(|(is_secret, _)| *is_secret)
}

fn ancestors(roster: &Roster, key: &Key) -> Vec<(Key, KustomizationSpec)> {
    let above = roster.lineage(key).into_iter().skip(1);
    above.filter_map(|key| live_spec(roster, &key).map(|spec| (key, spec))).collect()
}

impl Roster {
    /// The secrets of the new builds that hand some on to this one.
    pub fn inherited(&self, key: &Key, member: &Member) -> Secrets {
        let id_of = |key: &Key| ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", &key.namespace, &key.name);
        inherited(&id_of(key), &member.spec, |input| {
            let (key, object) = self.providers.get(input)?;
            let Member { spec, build, .. } = self.members.get(key)?;
            Some(Provider { id: id_of(key), spec, secrets: &build.as_ref().ok()?.secrets, object })
        })
    }
}
