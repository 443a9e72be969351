//! `kustomize build`: files in, objects out.
