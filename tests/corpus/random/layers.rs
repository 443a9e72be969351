//! A base, and overlays and components on top of it.

use serde_json::{Value, json};

use super::dice::Dice;
use super::edits;
use super::objects::{self, IMAGES, KINDS, NAMES, NAMESPACES};
use crate::Files;

pub const TOP: &str = "top";

struct Case<'a> {
    dice: &'a mut Dice,
    files: Files,
    /// As the base has them.
    objects: Vec<Value>,
    /// The kind and name of everything that is listed or generated.
    ids: Vec<(&'static str, &'static str)>,
    vars: Vec<&'static str>,
}

pub fn case(dice: &mut Dice) -> Files {
    let mut case =
        Case { dice, files: Files::new(), objects: Vec::new(), ids: Vec::new(), vars: vec!["OTHER", "VAR"] };
    case.add_objects();
    case.add_layer("base", json!({"resources": ["objects.yaml"]}), 3);
    let mut top = match case.dice.below(4) {
        0 => json!({"resources": ["../base"]}),
        1 => {
            case.add_layer("left", json!({"resources": ["../base"], "namePrefix": "left-"}), 2);
            case.add_layer("right", json!({"resources": ["../base"], "nameSuffix": "-right"}), 2);
            // From the third overlay on, the base's result is a copy.
            let third = "resources: [../base]\nnamePrefix: third-\n";
            case.files.push(("third/kustomization.yaml".into(), third.into()));
            json!({"resources": ["../third", "../left", "../right"]})
        }
        2 => {
            case.add_layer("component", json!({"kind": "Component"}), 3);
            json!({"resources": ["../base"], "components": ["../component"]})
        }
        _ => {
            case.add_layer("middle", json!({"resources": ["../base"]}), 3);
            json!({"resources": ["../middle"]})
        }
    };
    match case.dice.below(12) {
        0 => top["sortOptions"] = json!({"order": "fifo"}),
        1 => {
            top["buildMetadata"] =
                json!([case.dice.pick(&["originAnnotations", "transformerAnnotations", "managedByLabel"])])
        }
        _ => {}
    }
    case.add_layer(TOP, top, 4);
    case.files
}

impl Case<'_> {
    fn add_file(&mut self, dir: &str, text: String) -> String {
        let name = format!("{}.yaml", self.files.len());
        self.files.push((format!("{dir}/{name}"), text.into()));
        name
    }

    fn add_objects(&mut self) {
        for _ in 0..3 + self.dice.below(6) {
            let is_workload = self.objects.is_empty();
            let kind = self.dice.pick(if is_workload { &KINDS[..2] } else { &KINDS });
            let name = self.dice.pick(&NAMES);
            if !self.ids.contains(&(kind.1, name)) {
                self.ids.push((kind.1, name));
                self.objects.push(objects::object(self.dice, kind, name));
            }
        }
        let documents: Vec<_> = self.objects.iter().map(|object| self.dice.yaml(object)).collect();
        self.files.push(("base/objects.yaml".into(), documents.join("---\n").into()));
    }

    fn add_layer(&mut self, dir: &str, mut file: Value, most_settings: usize) {
        for _ in 0..=self.dice.below(most_settings) {
            let (key, value) =
                if self.dice.one_in(2) { self.metadata_setting() } else { self.list_setting(dir) };
            match (&mut file[key], value) {
                (Value::Array(list), Value::Array(more)) => list.extend(more),
                (field, value) => *field = value,
            }
        }
        self.files.push((format!("{dir}/kustomization.yaml"), format!("{file:#}").into()));
    }

    fn metadata_setting(&mut self) -> (&'static str, Value) {
        let dice = &mut *self.dice;
        match dice.below(9) {
            0 | 1 => ("namespace", dice.pick(&NAMESPACES).into()),
            2 => ("namePrefix", dice.pick(&["p-", "q-"]).into()),
            3 => ("nameSuffix", dice.pick(&["-s", "-t"]).into()),
            4 => ("commonLabels", dice.pairs(Dice::text)),
            5 => ("commonAnnotations", dice.pairs(Dice::text)),
            6 => (
                "labels",
                json!([{"pairs": dice.pairs(Dice::text), "includeSelectors": dice.one_in(3), "includeTemplates": dice.one_in(2)}]),
            ),
            7 => ("replicas", json!([{"name": self.objects[0]["metadata"]["name"], "count": dice.below(3)}])),
            _ => {
                let image = |dice: &mut Dice| {
                    let entry = json!({"name": dice.pick(&IMAGES), "newName": dice.pick(&IMAGES), "newTag": dice.pick(&["2", "1.10", "v3"]), "digest": "sha256:def", "tagSuffix": "-x"});
                    dice.thin(entry, &["newName", "newTag", "digest", "digest", "tagSuffix"])
                };
                ("images", dice.several(3, image))
            }
        }
    }

    fn list_setting(&mut self, dir: &str) -> (&'static str, Value) {
        let (object, other) = (self.dice.pick(&self.objects), self.dice.pick(&self.objects));
        let target = edits::target(self.dice, &object);
        let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
        let (key, entry) = match self.dice.below(16) {
            0 => ("patches", json!({"patch": edits::strategic_patch(self.dice, &object)})),
            1 | 2 => {
                let options = json!({"allowNameChange": self.dice.one_in(10)});
                (
                    "patches",
                    json!({"patch": edits::strategic_patch(self.dice, &object), "target": target, "options": options}),
                )
            }
            3 => {
                let patch = edits::strategic_patch(self.dice, &object);
                ("patchesStrategicMerge", self.add_file(dir, patch).into())
            }
            4 | 5 => ("patches", json!({"patch": edits::json_patch(self.dice, &object), "target": target})),
            6 => (
                "patchesJson6902",
                json!({"patch": edits::json_patch(self.dice, &object), "target": {"kind": kind, "name": name}}),
            ),
            7..10 => ("replacements", edits::replacement(self.dice, &other, &object)),
            10 if let Some(var) = self.vars.pop() => {
                let field =
                    if self.dice.one_in(2) { String::new() } else { edits::field_path(self.dice, &object) };
                (
                    "vars",
                    json!({"name": var, "objref": {"apiVersion": object["apiVersion"], "kind": kind, "name": name}, "fieldref": {"fieldPath": field}}),
                )
            }
            11 => ("transformers", self.plugin().to_string().into()),
            12 => {
                let field = |path| json!([{"kind": "Widget", "path": path}]);
                let config = json!({"nameReference": [{"kind": "Secret", "fieldSpecs": field("spec/secret")}], "commonLabels": field("spec/labels")});
                ("configurations", self.add_file(dir, config.to_string()).into())
            }
            13 => ("secretGenerator", self.generator(dir, "Secret")),
            _ => ("configMapGenerator", self.generator(dir, "ConfigMap")),
        };
        (key, json!([entry]))
    }

    fn generator(&mut self, dir: &str, kind: &'static str) -> Value {
        let name = self.dice.pick(&NAMES);
        let behavior =
            if self.ids.contains(&(kind, name)) { self.dice.pick(&["merge", "replace"]) } else { "" };
        self.ids.push((kind, name));
        let listed =
            self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        let namespace = listed.map(|object| object["metadata"]["namespace"].clone());
        let [line, content, literal] = [(); 3].map(|()| self.dice.scalar());
        let entry = json!({
            "name": name,
            "namespace": namespace,
            "behavior": behavior,
            "literals": [format!("{}={literal}", self.dice.key())],
            "envs": [self.add_file(dir, format!("# a comment\nA={line}\n\nB\n"))],
            "files": [format!("file={}", self.add_file(dir, format!("{content}\n")))],
            "options": {"labels": self.dice.pairs(Dice::text), "disableNameSuffixHash": self.dice.one_in(3), "immutable": self.dice.one_in(3)},
        });
        self.dice.thin(entry, &["literals", "envs", "files", "options"])
    }

    fn plugin(&mut self) -> Value {
        let dice = &mut *self.dice;
        let field = |path, create| json!([{"path": path, "create": create}]);
        let mut plugin = match dice.below(3) {
            0 => {
                json!({"kind": "PrefixSuffixTransformer", "prefix": "x-", "suffix": dice.pick(&["", "-y"]), "fieldSpecs": field("metadata/name", false)})
            }
            1 => {
                json!({"kind": "LabelTransformer", "labels": dice.pairs(Dice::text), "fieldSpecs": field(dice.pick(&["spec/selector", "metadata/labels"]), dice.one_in(2))})
            }
            _ => {
                json!({"kind": "NamespaceTransformer", "unsetOnly": dice.one_in(2), "setRoleBindingSubjects": dice.pick(&["", "none", "allServiceAccounts"])})
            }
        };
        plugin["apiVersion"] = "builtin".into();
        plugin["metadata"] =
            json!({"name": format!("plugin-{}", dice.below(1000)), "namespace": dice.pick(&NAMESPACES)});
        plugin
    }
}
