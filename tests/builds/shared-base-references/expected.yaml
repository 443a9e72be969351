apiVersion: v1
kind: ServiceAccount
metadata:
  name: blue-clerk-v2
  namespace: shop
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: green-clerk-v2
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: blue-clerks-v2
subjects:
- kind: ServiceAccount
  name: blue-clerk-v2
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: green-clerks-v2
subjects:
- kind: ServiceAccount
  name: green-clerk-v2
  namespace: shop
---
apiVersion: v1
data:
  colour: none
  motto: <fast> & safe
kind: ConfigMap
metadata:
  name: blue-settings-v2-4h4chf6bdt
  namespace: shop
---
apiVersion: v1
data:
  colour: green
  motto: <fast> & safe
kind: ConfigMap
metadata:
  name: green-settings-v2-875c4d2dt5
  namespace: shop
---
apiVersion: v1
kind: Pod
metadata:
  name: blue-till-v2
  namespace: shop
spec:
  serviceAccountName: blue-clerk-v2
  volumes:
  - configMap:
      name: blue-settings-v2-4h4chf6bdt
---
apiVersion: v1
kind: Pod
metadata:
  name: green-till-v2
  namespace: shop
spec:
  serviceAccountName: green-clerk-v2
  volumes:
  - configMap:
      name: green-settings-v2-875c4d2dt5
