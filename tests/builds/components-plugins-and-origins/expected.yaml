apiVersion: example.com/v1
kind: Widget
metadata:
  annotations:
    alpha.config.kubernetes.io/transformations: |
      - configuredIn: credentials/kustomization.yaml
        configuredBy:
          apiVersion: builtin
          kind: NamespaceTransformer
      - configuredIn: kustomization.yaml
        configuredBy:
          apiVersion: builtin
          kind: SuffixTransformer
          name: mark
    config.kubernetes.io/origin: |
      path: widget.yaml
  labels:
    app.kubernetes.io/managed-by: kustomize-v5.8.1
  name: till-x
  namespace: shop
spec:
  login: login-cbgchd2k64
---
apiVersion: v1
data:
  EMPTY: ""
  GREETING: |
    Imdvb2QgbW9ybmluZywgZ29vZCBhZnRlcm5vb24sIGdvb2QgZXZlbmluZyBhbmQgZ29vZC
    BuaWdodCI=
kind: Secret
metadata:
  annotations:
    alpha.config.kubernetes.io/transformations: |
      - configuredIn: credentials/kustomization.yaml
        configuredBy:
          apiVersion: builtin
          kind: NamespaceTransformer
      - configuredIn: kustomization.yaml
        configuredBy:
          apiVersion: builtin
          kind: SuffixTransformer
          name: mark
    config.kubernetes.io/origin: |
      configuredIn: credentials/kustomization.yaml
      configuredBy:
        apiVersion: builtin
        kind: SecretGenerator
  labels:
    app.kubernetes.io/managed-by: kustomize-v5.8.1
  name: login-cbgchd2k64
  namespace: shop
type: Opaque
