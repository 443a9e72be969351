resources: [objects.yaml]
namePrefix: shop-
vars:
- {name: PORT, objref: {apiVersion: v1, kind: Service, name: till}, fieldref: {fieldPath: "spec.ports[0].port"}}
replacements:
- source: {kind: Service}
  targets:
  - select: {kind: Pod}
    fieldPaths: ["spec.containers.[name=app].image"]
    options: {delimiter: /, index: 1}
  - select: {kind: ConfigMap}
    fieldPaths: ["data.[app.json].host", "data.[app.yaml].server.host", metadata.labels.for]
    options: {create: true}
