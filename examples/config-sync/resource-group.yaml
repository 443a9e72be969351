# A group with no applier. See docs/resource-groups.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: default
  annotations:
    config.k8s.io/owning-inventory: settings
data:
  colour: green
---
apiVersion: kpt.dev/v1alpha1
kind: ResourceGroup
metadata:
  name: settings
  namespace: default
  labels:
    app.kubernetes.io/managed-by: configmanagement.gke.io
    cli-utils.sigs.k8s.io/inventory-id: settings
spec:
  resources:
    - {group: "", kind: ConfigMap, namespace: default, name: settings}
    - {group: apps, kind: Deployment, namespace: default, name: not-created-yet}
