//! Where the files of each source come from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::generator::{self, Output};
use super::root::usual_source;
use super::walk::Walk;
use super::{StandIn, reference_id};
use crate::api::names::SOURCE_GROUP;
use crate::manifest::{Object, ObjectId};
use crate::sandbox::repository::files::Files;
use crate::sandbox::{items, text};

#[derive(Clone)]
pub struct Download {
    pub files: Arc<Files>,
    pub revision: String,
    pub digest: String,
}

#[derive(Clone)]
pub enum Supply {
    /// The sandbox publishes these files.
    Local {
        files: Arc<Files>,
        revision: String,
        generator: Option<ObjectId>,
    },
    /// Lockstep's own controller fetches it.
    Fetched(Option<Download>),
    /// It is generated from a source that has yet to be fetched.
    Awaited,
    /// With the reason why it cannot be had here.
    Outside(String),
    /// The fault of the source itself or of its generator.
    Broken {
        culprit: ObjectId,
        cause: String,
    },
    Missing,
}

impl Supply {
    fn files(&self) -> Option<&Files> {
        match self {
            Self::Local { files, .. } | Self::Fetched(Some(Download { files, .. })) => Some(files),
            _ => None,
        }
    }

    pub fn revision(&self) -> Option<&str> {
        match self {
            Self::Local { revision, .. } | Self::Fetched(Some(Download { revision, .. })) => Some(revision),
            _ => None,
        }
    }
}

impl Walk<'_> {
    pub fn supply(&mut self, id: &ObjectId) -> Supply {
        if id.kind == "ExternalArtifact" && !self.plan.sources.contains_key(id) {
            self.expand_generators();
        }
        if let Some(supply) = self.plan.sources.get(id) {
            return supply.clone();
        }
        let supply = self.find_supply(id);
        self.plan.sources.insert(id.clone(), supply.clone());
        supply
    }

    fn find_supply(&mut self, id: &ObjectId) -> Supply {
        let (declared, root) = (self.known(id).map(Object::to_value), &self.plan.root);
        let spec = declared.as_ref().map_or(&Value::Null, |source| &source["spec"]);
        if *id == root.source || *id == usual_source() || root.is_named_by(&id.kind, spec) {
            let top = if id.kind == root.source.kind { root.top.clone() } else { String::new() };
            return self.own_files(id, spec["ignore"].as_str(), top);
        }
        let outside = |why| Supply::Outside(format!("{id} {why}"));
        if declared.is_none() {
            let has_unread_generator = id.kind == "ExternalArtifact" && self.unread.contains(&id.namespace);
            return if has_unread_generator {
                outside("may come from a source outside")
            } else {
                Supply::Missing
            };
        }
        if !["GitRepository", "OCIRepository"].contains(&&*id.kind) {
            return outside("needs a controller that does not run here");
        }
        if !self.planner.settings.fetch {
            return outside("is not this revision of this repository, and needs --fetch");
        }
        if spec["suspend"] == true {
            return outside("is suspended");
        }
        if !self.has_credentials(id, spec) {
            return outside("needs credentials that only the real cluster has");
        }
        Supply::Fetched(self.planner.fetched.get(id).cloned())
    }

    fn has_credentials(&self, id: &ObjectId, spec: &Value) -> bool {
        let is_at_hand = |name: &str| {
            let owner = self.known.get(&ObjectId::new("", "Secret", &id.namespace, name)).map(|it| &it.0);
            let unit = owner.map(|owner| self.plan.units.get(owner));
            unit.is_some_and(|unit| unit.is_none_or(|unit| !unit.stand_ins.0.contains_key(&StandIn::Sops)))
        };
        let secrets = ["/secretRef", "/certSecretRef", "/proxySecretRef", "/verify/secretRef"];
        // A cloud provider would log in as the user.
        spec["provider"].as_str().is_none_or(|provider| provider == "generic")
            && secrets.iter().filter_map(|place| spec.pointer(place)?["name"].as_str()).all(is_at_hand)
    }

    fn own_files(&mut self, id: &ObjectId, ignore: Option<&str>, top: String) -> Supply {
        let is_offline = !self.planner.settings.fetch && !self.plan.root.refuses_remote_bases();
        let all = match self.plan.revision.files(ignore) {
            Ok(all) => all,
            Err(error) => return Supply::Broken { culprit: id.clone(), cause: error.to_string() },
        };
        let part = self.parts.entry((ignore.map(Into::into), top));
        let files = part.or_insert_with_key(|(_, top)| Arc::new(all.part(top, is_offline))).clone();
        Supply::Local { files, revision: self.plan.revision.name.clone(), generator: None }
    }

    pub fn expand_generators(&mut self) {
        let generators = self.known.range(ObjectId::new(generator::GROUP, "", "", "")..);
        let generators = generators.take_while(|(id, _)| id.group == generator::GROUP);
        for object in Vec::from_iter(generators.map(|(_, (_, object))| object.clone())) {
            if self.expanded.insert(object.id.clone()) {
                self.expand(&object.id, &object.to_value()["spec"]);
            }
        }
    }

    fn expand(&mut self, id: &ObjectId, spec: &Value) {
        let mut sources = BTreeMap::new();
        for reference in items(&spec["sources"]) {
            let source = reference_id(reference, &id.namespace);

            let supply = match self.supply(&source) {
                Supply::Missing => Supply::Broken {
                    culprit: id.clone(),
                    cause: format!("no manifest holds its source {source}"),
                },
                supply => supply,
            };
            sources.insert(text(&reference["alias"]), supply);
        }
        let matched = sources.get(generator::aliased(text(&spec["pathPattern"])).0);
        if let Some(Supply::Outside(_)) = matched {
            self.unread.insert(id.namespace.clone());
        }
        for output in generator::outputs(spec, matched.and_then(Supply::files)) {
            let artifact = ObjectId::new(SOURCE_GROUP, "ExternalArtifact", &id.namespace, &output.name);
            self.plan.sources.insert(artifact, generated(id, &output, &sources));
        }
    }
}

fn generated(generator: &ObjectId, output: &Output, sources: &BTreeMap<&str, Supply>) -> Supply {
    let lacking = output.aliases().filter_map(|alias| sources.get(alias)).find(|it| it.files().is_none());
    if let Some(lacking) = lacking {
        return if let Supply::Fetched(_) = lacking { Supply::Awaited } else { lacking.clone() };
    }
    if output.copy.iter().any(|operation| operation.strategy == "Extract") {
        return Supply::Outside(format!("{generator} extracts archives, which the sandbox does not"));
    }
    let files = sources.iter().filter_map(|(alias, supply)| Some((*alias, supply.files()?)));
    match output.generate(&files.collect()) {
        Ok(files) => {
            let revision = format!("latest@blake3:{}", files.hash);
            Supply::Local { files: Arc::new(files), revision, generator: Some(generator.clone()) }
        }
        Err(cause) => Supply::Broken { culprit: generator.clone(), cause },
    }
}
