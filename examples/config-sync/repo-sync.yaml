# A RepoSync, with the objects and the inventory that a sync would have left. See docs/rsync-finalizer.md.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
# Its objects are deleted with these rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: repo-sync
  namespace: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {kind: ServiceAccount, namespace: config-management-system, name: ns-reconciler-shop}
---
apiVersion: kpt.dev/v1alpha1
kind: ResourceGroup
metadata:
  name: repo-sync
  namespace: shop
  labels:
    app.kubernetes.io/managed-by: configmanagement.gke.io
    cli-utils.sigs.k8s.io/inventory-id: shop_repo-sync
spec:
  resources:
    - {group: "", kind: ConfigMap, namespace: shop, name: prices}
    - {group: "", kind: ConfigMap, namespace: shop, name: orders}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: prices
  namespace: shop
  annotations:
    config.k8s.io/owning-inventory: shop_repo-sync
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders
  namespace: shop
  annotations:
    config.k8s.io/owning-inventory: shop_repo-sync
    client.lifecycle.config.k8s.io/deletion: detach
---
# Last, since a controller that syncs it would otherwise create an empty inventory first.
apiVersion: configsync.gke.io/v1beta1
kind: RepoSync
metadata:
  name: repo-sync
  namespace: shop
  annotations:
    configsync.gke.io/deletion-propagation-policy: Foreground
spec:
  git: {repo: https://git.example.com/shop, auth: none}
