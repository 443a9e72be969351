apiVersion: v1
kind: Pod
metadata:
  annotations:
    note: "null"
  finalizers:
  - second
  - first
  labels:
    tier: front
  name: till
spec:
  containers:
  - name: sidecar
  - env:
    - name: QUOTED
      value: "2"
    name: app
    ports:
    - containerPort: 53
      protocol: TCP
    - containerPort: 53
      name: dns
      protocol: UDP
  kept: null
  nodeSelector:
    zone: a
  tolerations:
  - key: new
