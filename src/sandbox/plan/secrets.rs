//! The values of a plan that the output must not show.

use super::Plan;
use crate::controllers::kustomization::preview::{Provider, inherited};
use crate::manifest::ObjectId;
use crate::redact::Secrets;

impl Plan {
    /// Those that the objects of one Kustomization may hold.
    pub fn secrets_of(&self, id: &ObjectId) -> Secrets {
        let Some(unit) = self.units.get(id) else { return Secrets::default() };
        let mut secrets = inherited(id, &unit.spec, |input| {
            let (owner, object) = self.objects.get(input)?;
            let unit = self.units.get(owner)?;
            let (_, build) = unit.built.as_ref()?;
            Some(Provider { id: owner.clone(), spec: &unit.spec, secrets: &build.secrets, object })
        });
        unit.built.iter().for_each(|(_, build)| secrets.add_all(&build.secrets));
        secrets
    }

    /// Those of all Kustomizations. The names in one that has none are public, whatever they equal.
    pub fn secrets(&self) -> Secrets {
        let mut all = Secrets::default();
        for (id, unit) in &self.units {
            let own = self.secrets_of(id);
            if own.is_empty() {
                unit.objects().iter().for_each(|object| all.add_public(object.id.to_string()));
            }
            all.add_all(&own);
        }
        all
    }
}
