# A repository may hold any kind, roles included, so no narrower role would do.
# To confine one Kustomization, give it a spec.serviceAccountName.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - kind: ServiceAccount
    name: lockstep
    namespace: lockstep-system
