apiVersion: v1
kind: Pod
metadata:
  annotations:
    a/b: "true"
  name: till
spec:
  containers:
  - image: sidecar@sha256:abc
  - image: mirror.example.com:5000/app:2
  - image: example.com/app-tools:1
  - image: sidecar@sha256:abc
  priority: 1000000
