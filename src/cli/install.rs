//! `lockstep install`: `config/`, built by our own engine.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Outcome, output};
use crate::api::crds;
use crate::kustomize::{self, Resource};
use crate::manifest::{MemoryTree, yaml};

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../config/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "arm/deployment.yaml",
    "arm/kustomization.yaml",
    "arm/rbac.yaml",
    "base/deployment.yaml",
    "base/kustomization.yaml",
    "base/namespace.yaml",
    "base/network-policy.yaml",
    "base/service-account.yaml",
    "base/service.yaml",
    "config-sync/kustomization.yaml",
    "config-sync/patch.yaml",
    "flux/kustomization.yaml",
    "flux/patch.yaml",
    "least-privilege/bindings.yaml",
    "least-privilege/kustomization.yaml",
    "least-privilege/roles.yaml",
    "namespaced/kustomization.yaml",
    "push/deployment.yaml",
    "push/kustomization.yaml",
    "push/service.yaml",
    "rsync/kustomization.yaml",
    "standalone/cluster-admin.yaml",
    "standalone/kustomization.yaml",
];

/// Each is named as its folder in `config/`.
#[derive(Clone, Copy, ValueEnum)]
enum Layout {
    /// Every controller, as cluster-admin
    Standalone,
    /// Kustomizations and their sources, applying only by impersonation
    LeastPrivilege,
    /// The same, with no rights outside one namespace
    Namespaced,
    /// RootSyncs, RepoSyncs and ResourceGroups alone, as cluster-admin
    Rsync,
    /// A patch that puts Lockstep in the place of Flux's kustomize-controller
    Flux,
    /// A patch that puts Lockstep in the place of Config Sync's ResourceGroup controller
    ConfigSync,
    /// The arm controller alone, in lockstep-arm. Its CRDs come from `lockstep crds --arm`
    Arm,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "standalone")]
    layout: Layout,
    /// Where you pushed the image. Without a tag or a digest, the tag is this version
    #[arg(long, value_name = "NAME[:TAG][@DIGEST]", default_value = "lockstep", value_parser = parse_image)]
    image: Value,
    /// Where Lockstep runs [default: lockstep-system, or that of the controller that it replaces]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Leave the CRDs out, as where Flux's or Config Sync's are installed
    #[arg(long)]
    no_crds: bool,
    /// Also take webhooks, on Service lockstep-push and with the secret in Secret lockstep-push
    #[arg(long)]
    push: bool,
}

pub fn run(args: Args) -> Outcome {
    if args.push && matches!(args.layout, Layout::Flux | Layout::ConfigSync | Layout::Arm) {
        return Err("--push needs a layout that runs sources, such as standalone".into());
    }
    let mut definitions = crds::all();
    definitions.retain(|definition| !args.no_crds && args.layout.needs(definition));
    let folder = args.layout.to_possible_value().map(|value| value.get_name().to_owned());
    let root = json!({
        "resources": [folder],
        "components": Vec::from_iter(args.push.then_some("push")),
        "images": [args.image],
        "namespace": args.namespace.unwrap_or_default(),
    });
    let options =
        kustomize::Options { root_kustomization: Some(root.to_string().into()), ..Default::default() };
    let objects = kustomize::build(&MemoryTree::from_iter(FILES.iter().copied()), "", &options)?;
    let mut texts: Vec<_> = definitions.iter().map(yaml::to_string).collect::<Result<_, _>>()?;
    texts.extend(objects.iter().map(Resource::to_yaml).collect::<Result<Vec<_>, _>>()?);
    output::print(&texts.join("---\n")).map(drop)
}

impl Layout {
    fn needs(self, definition: &Value) -> bool {
        let group = definition["spec"]["group"].as_str().unwrap_or_default();
        match self {
            Self::Standalone => true,
            Self::LeastPrivilege | Self::Namespaced => group.ends_with(".fluxcd.io"),
            Self::Rsync => !group.ends_with(".fluxcd.io"),
            Self::Flux | Self::ConfigSync | Self::Arm => false,
        }
    }
}

/// Gives an entry for a kustomization's `images`.
fn parse_image(text: &str) -> Result<Value, &'static str> {
    let (tagged, digest) =
        text.split_once('@').map_or((text, None), |(tagged, digest)| (tagged, Some(digest)));
    // A colon before the last slash belongs to the registry's port.
    let split = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = split.map_or((tagged, None), |(name, tag)| (name, Some(tag)));
    let is_valid = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:[]".contains(c))
    };
    if ![Some(name), tag, digest].into_iter().flatten().all(is_valid) {
        return Err("expected an image, such as example.com/lockstep:1.0");
    }
    // `flux version` fails on an image with no tag.
    let tag = tag.unwrap_or(env!("CARGO_PKG_VERSION"));
    Ok(json!({"name": "lockstep", "newName": name, "newTag": tag, "digest": digest.unwrap_or_default()}))
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let is_label = (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_label.then(|| text.into()).ok_or("expected up to 63 lower-case letters, digits and inner hyphens")
}
