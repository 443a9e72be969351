apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-controller
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, impersonate]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations, kustomizations/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, gitrepositories/status, ocirepositories, ocirepositories/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [buckets, externalartifacts]
    verbs: [get, list, watch]
  # To warn of those that nothing serves.
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmcharts, helmrepositories]
    verbs: [list, watch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [list, watch]
  # To delete nothing that a RootSync or RepoSync has too.
  - apiGroups: [kpt.dev]
    resources: [resourcegroups]
    verbs: [get, list]
  - apiGroups: [configsync.gke.io]
    resources: [rootsyncs, reposyncs]
    verbs: [get]
  # Variables, decryption keys, kubeconfigs and the credentials of sources.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Finalization asks whether its namespace or its CRD is being deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # To see whether Flux is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lockstep-leader
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
