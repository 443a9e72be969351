//! A spec of either kind, defaulted and checked. The webhooks and the controller share this. No I/O.

use std::collections::BTreeSet;
use std::fmt::Display;

use jsonptr::PointerBuf;
use serde_json::{Value, json};

use crate::api::arm::{
    self, ArmKind, ArmResourceSpec, KeyReference, NO_OPERATOR_SPEC, Reference, ResourceGroupSpec,
};
use crate::azure::{Action, ApiVersion, Name, ResourceId, ResourceType};

pub const GROUP_API_VERSION: &str = "2020-06-01";
const LONGEST_KEY: usize = 253;

/// Lists of children that a PUT deletes if it omits them, under `/properties`.
const EMBEDDED_CHILDREN: [(&str, &str); 6] = [
    ("Microsoft.Network/virtualNetworks", "subnets"),
    ("Microsoft.Network/virtualNetworks", "virtualNetworkPeerings"),
    ("Microsoft.Network/networkSecurityGroups", "securityRules"),
    ("Microsoft.Network/routeTables", "routes"),
    ("Microsoft.Network/loadBalancers", "inboundNatRules"),
    ("Microsoft.Compute/virtualMachineScaleSets", "virtualMachineProfile/extensionProfile/extensions"),
];

pub struct Blueprint {
    pub name: Name,
    /// The type and the owner of anything but a resource group.
    pub place: Option<(ResourceType, Owner)>,
    pub api_version: ApiVersion,
    pub body: Value,
    pub inputs: Vec<(PointerBuf, Source)>,
    pub outputs: Vec<Output>,
    pub preserve: Vec<PointerBuf>,
    pub adopts: bool,
}

#[derive(PartialEq)]
pub enum Owner {
    Object(Reference),
    Id(ResourceId),
}

pub enum Source {
    Key(Store, String),
    Id(Reference),
}

pub struct Output {
    pub path: PointerBuf,
    pub action: Option<Action>,
    pub store: Store,
    pub key: String,
}

/// A Secret or a ConfigMap in the object's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Store {
    pub is_secret: bool,
    pub name: String,
}

/// Names the field, and what is wrong with it.
type Checked<T> = Result<T, String>;

fn at<E: Display>(field: &str) -> impl Fn(E) -> String {
    move |fault| format!("spec.{field}: {fault}")
}

/// The name in Azure of the object `name`.
pub fn azure_name<'a>(name: &'a str, given: &'a Option<String>) -> &'a str {
    given.as_deref().filter(|given| !given.is_empty()).unwrap_or(name)
}

pub fn api_version(text: &str) -> Checked<ApiVersion> {
    text.parse().map_err(at("apiVersion"))
}

pub fn of_group(name: &str, spec: &ResourceGroupSpec) -> Checked<Blueprint> {
    if spec.operator_spec.is_some() {
        return Err(NO_OPERATOR_SPEC.into());
    }
    let name = azure_name(name, &spec.azure_name);
    let mut body = json!({"name": name, "location": spec.location});
    if let Some(manager) = &spec.managed_by {
        body["managedBy"] = json!(manager);
    }
    if let Some(tags) = &spec.tags {
        body["tags"] = json!(tags);
    }
    Ok(Blueprint {
        name: Name::of_group(name).map_err(at("azureName"))?,
        place: None,
        api_version: api_version(GROUP_API_VERSION)?,
        body,
        inputs: Vec::new(),
        outputs: Vec::new(),
        preserve: Vec::new(),
        adopts: true,
    })
}

pub fn of_resource(name: &str, spec: &ArmResourceSpec) -> Checked<Blueprint> {
    let text = azure_name(name, &spec.azure_name);
    let name = Name::of_resource(text).map_err(at("azureName"))?;
    if spec.body.iter().any(|(field, value)| field.eq_ignore_ascii_case("name") && value != text) {
        return Err(format!("spec.body.name: it must be {text:?}, as azureName is"));
    }
    let kind: ResourceType = spec.kind.parse().map_err(at("type"))?;
    if kind.is_group() {
        return Err("spec.type: use the kind ResourceGroup for a resource group".into());
    }
    let owner = owner(&spec.owner).map_err(at("owner"))?;
    if let Owner::Id(id) = &owner {
        id.child(&kind, &name).map_err(at("owner"))?;
    }
    let always = EMBEDDED_CHILDREN.iter().filter(|(parent, _)| kind.is(parent));
    let paths = Vec::from_iter(
        spec.preserve.iter().cloned().chain(always.map(|(_, list)| format!("/properties/{list}"))),
    );
    let outputs = each("outputs", &spec.outputs, output)?;
    let mut taken = BTreeSet::new();
    if let Some(Output { store, key, .. }) = outputs.iter().find(|it| !taken.insert((&it.store, &it.key))) {
        return Err(format!("spec.outputs: two of them write key {key:?} of {store}"));
    }
    Ok(Blueprint {
        name,
        place: Some((kind, owner)),
        api_version: api_version(&spec.api_version)?,
        body: spec.body.clone().into(),
        inputs: each("inputs", &spec.inputs, input)?,
        outputs,
        preserve: each("preserve", &paths, |path| pointer(path))?,
        adopts: spec.adopt,
    })
}

fn each<T, U>(field: &str, items: &[T], check: impl Fn(&T) -> Checked<U>) -> Checked<Vec<U>> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| check(item).map_err(at(&format!("{field}[{index}]"))))
        .collect()
}

fn owner(owner: &arm::Owner) -> Checked<Owner> {
    match (&owner.name, owner.kind, &owner.arm_id) {
        (Some(name), kind, None) => Ok(Owner::Object(reference(name, kind.unwrap_or_default())?)),
        (None, None, Some(id)) => id.parse().map(Owner::Id).map_err(|fault| format!("{fault}")),
        _ => Err("it needs either a name, with an optional kind, or an armId".into()),
    }
}

fn reference(name: &str, kind: ArmKind) -> Checked<Reference> {
    Ok(Reference { name: object_name(name)?, kind })
}

fn input(input: &arm::Input) -> Checked<(PointerBuf, Source)> {
    if input.path.eq_ignore_ascii_case("/name") {
        return Err("the name comes from azureName".into());
    }
    let source = match (&input.secret, &input.config_map, &input.reference) {
        (Some(key), None, None) | (None, Some(key), None) => {
            Source::Key(store(input.secret.is_some(), key)?, key.key.clone())
        }
        (None, None, Some(Reference { name, kind })) => Source::Id(reference(name, *kind)?),
        _ => return Err("it needs exactly one of secret, configMap and reference".into()),
    };
    Ok((pointer(&input.path)?, source))
}

fn output(output: &arm::Output) -> Checked<Output> {
    let key = match (&output.secret, &output.config_map, &output.action) {
        (None, Some(_), Some(_)) => return Err("the answer to an action may go only to a secret".into()),
        (Some(key), None, _) | (None, Some(key), _) => key,
        _ => return Err("it needs exactly one of secret and configMap".into()),
    };
    Ok(Output {
        path: pointer(&output.path)?,
        action: output
            .action
            .as_deref()
            .map(str::parse::<Action>)
            .transpose()
            .map_err(|it| it.to_string())?,
        store: store(output.secret.is_some(), key)?,
        key: key.key.clone(),
    })
}

fn store(is_secret: bool, KeyReference { name, key }: &KeyReference) -> Checked<Store> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !(1..=LONGEST_KEY).contains(&key.len()) || !key.chars().all(is_allowed) {
        return Err(format!("{key:?} cannot be a key of a Secret or a ConfigMap"));
    }
    Ok(Store { is_secret, name: object_name(name)? })
}

pub fn object_name(name: &str) -> Checked<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    let is_valid = name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed);
    is_valid
        .then(|| name.into())
        .ok_or_else(|| format!("{name:?} cannot be the name of an object in this namespace"))
}

fn pointer(path: &str) -> Checked<PointerBuf> {
    /// Far deeper than any resource, and far shallower than the stack.
    const DEEPEST: usize = 64;
    let parsed = PointerBuf::parse(path).ok().filter(|path| (1..=DEEPEST).contains(&path.count()));
    parsed.ok_or_else(|| format!("{path:?} is not a JSON Pointer like /properties/name"))
}

impl Display for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", if self.is_secret { "Secret" } else { "ConfigMap" }, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(change: Value) -> Checked<Blueprint> {
        let mut spec = json!({"type": "A.B/c", "apiVersion": "2020-01-01", "owner": {"name": "group"}});
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        of_resource("own", &serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn each_fault_is_named_with_its_field() {
        let key = json!({"name": "a", "key": "k"});
        let output = json!({"path": "/a", "secret": key});
        for (change, want) in [
            (json!({"azureName": ".."}), "spec.azureName"),
            (json!({"body": {"name": "other"}}), "spec.body.name"),
            (json!({"type": "microsoft.resources/RESOURCEGROUPS"}), "spec.type"),
            (json!({"apiVersion": "latest"}), "spec.apiVersion"),
            (json!({"owner": {}}), "spec.owner"),
            (json!({"owner": {"name": "a", "armId": "/subscriptions/s"}}), "spec.owner"),
            (json!({"owner": {"name": "other/a"}}), "spec.owner"),
            (json!({"type": "A.B/c/d", "owner": {"armId": "/subscriptions/s"}}), "is not a A.B/c"),
            (json!({"inputs": [{"path": "/a"}]}), "spec.inputs[0]"),
            (json!({"inputs": [{"path": "/a", "secret": key, "configMap": key}]}), "spec.inputs[0]"),
            (json!({"inputs": [{"path": "/name", "secret": key}]}), "spec.inputs[0]"),
            (json!({"preserve": ["/a", "b"]}), "spec.preserve[1]"),
            (json!({"preserve": [""]}), "spec.preserve[0]"),
            (json!({"outputs": [output, output]}), "two of them write key \"k\" of Secret a"),
            (json!({"outputs": [{"path": "/a", "action": "regenerateKey", "secret": key}]}), "only reads"),
            (
                json!({"outputs": [{"path": "/a", "action": "listKeys", "configMap": key}]}),
                "only to a secret",
            ),
        ] {
            let fault = check(change.clone()).err().unwrap_or_default();
            assert!(fault.contains(want), "{change}: {fault}");
        }
    }

    #[test]
    fn the_lists_of_embedded_children_are_preserved_unasked() {
        for (kind, want) in [
            ("Network/networkSecurityGroups", "securityRules"),
            ("Network/routeTables", "routes"),
            ("Network/loadBalancers", "inboundNatRules"),
            ("Compute/virtualMachineScaleSets", "virtualMachineProfile/extensionProfile/extensions"),
        ] {
            let paths = check(json!({"type": format!("Microsoft.{kind}")})).unwrap().preserve;
            assert_eq!(Vec::from_iter(paths.iter().map(|it| it.as_str())), [format!("/properties/{want}")]);
        }
        let paths = check(json!({"type": "microsoft.network/virtualnetworks", "preserve": ["/tags"]}))
            .unwrap()
            .preserve;
        assert_eq!(paths, ["/tags", "/properties/subnets", "/properties/virtualNetworkPeerings"]);
    }
}
