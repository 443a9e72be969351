apiVersion: v1
kind: Pod
metadata:
  name: till
  finalizers: [second]
spec:
  nodeSelector: {$patch: replace, zone: a}
  tolerations: [key: new]
  containers:
  - name: sidecar
  - name: app
    env:
    - {name: QUOTED, value: 2}
    - {name: GONE, $patch: delete}
    ports:
    - {containerPort: 53, protocol: UDP, name: dns}
