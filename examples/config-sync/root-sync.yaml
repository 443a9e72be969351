# A RootSync, with the object and the inventory that a sync would have left. See docs/rsync-finalizer.md.
apiVersion: v1
kind: Namespace
metadata:
  name: config-management-system
---
apiVersion: kpt.dev/v1alpha1
kind: ResourceGroup
metadata:
  name: example
  namespace: config-management-system
  labels:
    app.kubernetes.io/managed-by: configmanagement.gke.io
    cli-utils.sigs.k8s.io/inventory-id: config-management-system_example
spec:
  resources:
    - {group: "", kind: Namespace, namespace: "", name: preview}
---
apiVersion: v1
kind: Namespace
metadata:
  name: preview
  annotations:
    config.k8s.io/owning-inventory: config-management-system_example
---
# Last, since a controller that syncs it would otherwise create an empty inventory first.
apiVersion: configsync.gke.io/v1beta1
kind: RootSync
metadata:
  name: example
  namespace: config-management-system
  annotations:
    configsync.gke.io/deletion-propagation-policy: Foreground
spec:
  sourceFormat: unstructured
  git: {repo: https://git.example.com/platform, auth: none}
