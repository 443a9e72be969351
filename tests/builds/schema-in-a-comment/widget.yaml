apiVersion: example.com/v1
kind: Widget
metadata:
  name: a
beside: # {"type": "array", "x-kubernetes-patch-strategy": "merge"}
  - old
# {"type": "array", "x-kubernetes-patch-strategy": "merge"}
above: [old]
after: [old] # {"type": "array", "x-kubernetes-patch-strategy": "merge"}
unmarked: [old]
spec: # {"$ref": "#/definitions/io.k8s.api.apps.v1.DeploymentSpec"}
  template:
    spec:
      containers:
        - name: old
