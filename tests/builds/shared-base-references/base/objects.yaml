apiVersion: v1
kind: Pod
metadata: {name: till}
spec:
  serviceAccountName: clerk
  volumes:
  - configMap: {name: settings}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: clerk}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: clerks}
subjects:
- {kind: ServiceAccount, name: clerk, namespace: default}
