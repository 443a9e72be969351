apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lockstep-controller
subjects:
  - kind: ServiceAccount
    name: lockstep
    namespace: lockstep-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lockstep-leader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lockstep-leader
subjects:
  - kind: ServiceAccount
    name: lockstep
    namespace: lockstep-system
---
# Optional. Of a kind that Lockstep may not watch, drift is found at the interval and health is polled.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep-view
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: view
subjects:
  - kind: ServiceAccount
    name: lockstep
    namespace: lockstep-system
