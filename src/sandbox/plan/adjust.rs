//! The few edits that a build gets on its way to the sandbox's API server.

use std::cell::LazyCell;

use serde_json::{Value, json};

use super::kinds::Served;
use super::{Plan, StandIn};
use crate::manifest::Object;
use crate::sandbox::control_plane::SCALE_TO_ZERO;
use crate::sandbox::repository::files::Files;

pub fn adjust(objects: &mut Vec<Object>, served: &Served) {
    objects.retain(|object| !served.is_too_old_for(object));
    for object in objects {
        if let Some(edited) = without_callback(object).and_then(|value| Object::new(&value).ok()) {
            *object = edited;
        }
    }
}

/// A conversion webhook that does not answer would fail writes, and an aggregated API would keep every
/// Namespace from being deleted.
pub fn without_callback(object: &Object) -> Option<Value> {
    let is_api = object.id.is("apiregistration.k8s.io", "APIService");
    let mut value = (is_api || object.id.kind == "CustomResourceDefinition").then(|| object.to_value())?;
    let spec = value.get_mut("spec")?.as_object_mut()?;
    if is_api {
        spec.remove("service")?;
        spec.retain(|field, _| field != "caBundle" && field != "insecureSkipTLSVerify");
    } else {
        *spec.get_mut("conversion").filter(|it| it["strategy"] == "Webhook")? = json!({"strategy": "None"});
    }
    Some(value)
}

impl Plan {
    pub(super) fn note_adjustments(&mut self, served: &Served, files: &Files) {
        let mentions = |content: &[u8]| memchr::memmem::find(content, SCALE_TO_ZERO.as_bytes()).is_some();
        let names_gate = LazyCell::new(|| files.by_path.values().any(|file| mentions(&file.content)));
        for unit in self.units.values_mut() {
            for object in unit.objects().to_vec() {
                if served.is_too_old_for(&object) {
                    let api = format!("{}/{}", object.id.group, object.version);
                    unit.doubts
                        .push(format!("{} was left out: this API server lacks it in {api}", object.id));
                } else if object.id.kind.ends_with("ingWebhookConfiguration")
                    || without_callback(&object).is_some()
                {
                    unit.stand_ins.add(StandIn::Webhook, &object.id);
                } else if object.id.kind == "HorizontalPodAutoscaler"
                    && object.to_value()["spec"]["minReplicas"] == 0
                {
                    if *names_gate {
                        unit.stand_ins.add(StandIn::Feature, SCALE_TO_ZERO);
                    } else {
                        unit.doubts.push(format!("{} needs the feature gate {SCALE_TO_ZERO}", object.id));
                    }
                }
            }
        }
    }
}
