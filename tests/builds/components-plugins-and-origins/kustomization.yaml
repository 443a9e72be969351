buildMetadata: [originAnnotations, transformerAnnotations, managedByLabel]
sortOptions: {order: fifo}
resources: [widget.yaml]
components: [credentials]
transformers:
- |
  apiVersion: builtin
  kind: SuffixTransformer
  metadata: {name: mark}
  suffix: -x
  fieldSpecs: [{kind: Widget, path: metadata/name}]
