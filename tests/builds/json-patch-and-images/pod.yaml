apiVersion: v1
kind: Pod
metadata: {name: till}
spec:
  containers:
  - image: example.com/app:1@sha256:def
  - image: example.com/app-tools:1
  - image: sidecar:1
