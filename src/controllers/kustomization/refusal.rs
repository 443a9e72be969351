//! Specs that no retry can help.

use super::Options;
use super::options::Gate;
use super::problem::Problem;
use crate::api::kustomization::{KustomizationSpec, SourceKind};

pub fn refusal(options: &Options, namespace: &str, spec: &KustomizationSpec) -> Option<Problem> {
    let unsupported: Vec<_> = [
        ("spec.decryption", spec.decryption.is_some()),
        (
            "spec.postBuild",
            spec.post_build.as_ref().is_some_and(|post_build| *post_build != Default::default()),
        ),
        ("spec.kubeConfig", spec.kube_config.is_some()),
        ("spec.healthCheckExprs", !spec.health_check_exprs.is_empty()),
        (
            "spec.dependsOn[].readyExpr",
            spec.depends_on.iter().any(|d| d.ready_expr.as_ref().is_some_and(|e| !e.is_empty())),
        ),
        ("spec.ignore", !spec.ignore.is_empty()),
    ]
    .into_iter()
    .filter_map(|(field, is_set)| is_set.then_some(field))
    .collect();
    if !unsupported.is_empty() {
        return Some(Problem::Unsupported(format!("Lockstep does not support {}", unsupported.join(", "))));
    }
    let (kind, source) = (spec.source_ref.kind, super::source::key(namespace, &spec.source_ref));
    let denied =
        |why: &str| Some(Problem::AccessDenied(format!("can't access '{}/{source}', {why}", kind.as_str())));
    if options.no_cross_namespace_refs && source.namespace != namespace {
        return denied("cross-namespace references have been blocked");
    }
    if kind == SourceKind::ExternalArtifact && !options.is_on(Gate::ExternalArtifact) {
        return denied("it needs --feature-gates=ExternalArtifact=true");
    }
    None
}
