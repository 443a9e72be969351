//! The namespaces that a real cluster has before, or without, a manifest for them.

use std::collections::BTreeSet;

use super::{Plan, Planner, StandIn, Unit, doubt};
use crate::manifest::{Object, ObjectId};
use crate::sandbox::repository::files::Files;
use crate::sandbox::{ROOT, text};

const BUILT_IN: [&str; 5] = ["", "default", "kube-system", "kube-public", "kube-node-lease"];

impl Plan {
    pub(super) fn find_namespaces(&mut self, planner: &Planner, files: &Files) {
        let Planner { settings, defined_before, .. } = planner;
        let of_flux = [ROOT.into(), self.root_id().namespace, self.root.source.namespace.clone()];
        self.namespaces = settings.target_namespace.iter().cloned().chain(of_flux).collect();
        let mut expected = BTreeSet::from_iter(self.units.values().flat_map(of_releases));
        expected.extend(of_helmfiles(files));
        let mut found = Vec::new();
        for (id, unit) in &self.units {
            let mut names = BTreeSet::from_iter(unit.objects().iter().map(|object| &object.id.namespace));
            names.retain(|name| !BUILT_IN.contains(&name.as_str()) && !self.namespaces.contains(*name));
            for name in names {
                let wanted = ObjectId::new("", "Namespace", "", name);
                let stand_in = match self.object(&wanted) {
                    _ if settings.namespaces.contains(name) => Some((StandIn::Namespace, None)),
                    Some((owner, _)) => {
                        (owner != id && self.needs_seed(id, &wanted)).then_some((StandIn::Seed, None))
                    }
                    None if defined_before.contains(&wanted) => None,
                    None if expected.contains(name) => Some((StandIn::Namespace, None)),
                    None => self
                        .unseen_maker(id, &wanted)
                        .map(|it| (StandIn::Namespace, Some(doubt(&wanted, &it)))),
                };
                found.extend(stand_in.map(|stand_in| (id.clone(), wanted, stand_in)));
            }
        }
        for (id, namespace, (stand_in, doubt)) in found {
            self.units.entry(id).and_modify(|unit| {
                unit.stand_ins.add(stand_in, &namespace);
                unit.doubts.extend(doubt);
            });
            self.namespaces.insert(namespace.name);
        }
    }
}

/// Those that its HelmReleases create. One that it needs itself would come too late.
fn of_releases(unit: &Unit) -> impl Iterator<Item = String> {
    let releases = unit.objects().iter().filter(|it| it.id.kind == "HelmRelease").map(Object::to_value);
    let creating = releases.filter(|release| release["spec"]["install"]["createNamespace"] == true);
    let names = creating.map(|release| text(&release["spec"]["targetNamespace"]).to_owned());
    names.filter(|name| unit.objects().iter().all(|object| object.id.namespace != *name))
}

/// Helmfile creates the namespaces of the charts that go before Flux. Its files are templates, not YAML.
fn of_helmfiles(files: &Files) -> impl Iterator<Item = String> {
    let helmfiles = files.by_path.iter().filter(|(path, _)| path.contains("helmfile"));
    let lines = helmfiles.flat_map(|(_, file)| str::from_utf8(&file.content).unwrap_or_default().lines());
    let names = lines.filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("namespace:"));
    names.map(|name| name.trim().trim_matches(['"', '\'']).to_owned())
}
