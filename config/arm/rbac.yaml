apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-arm
rules:
  - apiGroups: [resources.azure.com, arm.lockstep.dev]
    resources: [resourcegroups, resourcegroups/status, armresources, armresources/status]
    verbs: [get, list, watch, patch]
  # Credentials, inputs and outputs.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [controllers-leader-election-azinfra-generated]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep-arm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lockstep-arm
subjects:
  - kind: ServiceAccount
    name: lockstep
    namespace: lockstep-system
