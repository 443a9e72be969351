resources: [pod.yaml]
patches:
- path: patch.yaml
- target: {labelSelector: tier in (front)}
  patch: |
    kind: Pod
    metadata:
      name: ignored
      annotations: {note: null}
