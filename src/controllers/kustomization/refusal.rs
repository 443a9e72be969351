//! Specs that no retry can help.

use super::Options;
use super::options::Gate;
use super::problem::Problem;
use crate::api::kustomization::{KustomizationSpec, SourceKind};

pub fn refusal(options: &Options, namespace: &str, spec: &KustomizationSpec) -> Option<Problem> {
    let (kind, source) = (spec.source_ref.kind, super::source::key(namespace, &spec.source_ref));
    let denied =
        |why: &str| Some(Problem::AccessDenied(format!("can't access '{}/{source}', {why}", kind.as_str())));
    if options.no_cross_namespace_refs && source.namespace != namespace {
        return denied("cross-namespace references have been blocked");
    }
    if kind == SourceKind::ExternalArtifact && !options.is_on(Gate::ExternalArtifact) {
        return denied("it needs --feature-gates=ExternalArtifact=true");
    }
    let account = spec.decryption.as_ref().and_then(|decryption| decryption.service_account_name.as_ref());
    if account.is_some_and(|name| !name.is_empty()) && !options.is_on(Gate::ObjectLevelWorkloadIdentity) {
        let message =
            "spec.decryption.serviceAccountName needs --feature-gates=ObjectLevelWorkloadIdentity=true";
        return Some(Problem::GateOff(message.into()));
    }
    None
}
