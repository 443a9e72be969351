resources: [pod.yaml]
patches:
- target: {kind: Pod, name: t.*}
  patch: |
    - {op: replace, path: /spec/priority, value: 1000000}
    - {op: add, path: /metadata/annotations/a~1b, value: yes}
    - {op: copy, from: /spec/containers/-1, path: /spec/containers/0}
    - {op: test, path: /spec/absent}
images:
- {name: example.com/app, newName: mirror.example.com:5000/app}
- {name: mirror.example.com:5000/app, newTag: "2"}
- {name: "side(car)?", digest: "sha256:abc"}
