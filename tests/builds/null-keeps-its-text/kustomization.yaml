resources: [service.yaml]
labels:
  - {pairs: {app: a}, includeSelectors: true}
replacements:
  - source: {kind: Service, fieldPath: spec.selector}
    targets:
      - select: {kind: Service}
        fieldPaths: [metadata.labels.copy]
