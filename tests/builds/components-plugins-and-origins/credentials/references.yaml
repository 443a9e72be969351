nameReference:
- kind: Secret
  fieldSpecs: [{kind: Widget, path: spec/login}]
