resources: [settings.yaml]
replacements:
  - sourceValue: db.internal
    targets:
      - select: {kind: ConfigMap}
        fieldPaths: [data.config.servers.0.host]
