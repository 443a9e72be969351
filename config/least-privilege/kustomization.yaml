# Lockstep has no right to apply anything. Each Kustomization acts as a ServiceAccount of its namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-system
labels:
  - pairs:
      app.kubernetes.io/name: lockstep
resources:
  - ../base
  - roles.yaml
  - bindings.yaml
patches:
  - target:
      kind: Deployment
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: "--controllers=kustomization,git-repository,oci-repository"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --default-service-account=default}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-cross-namespace-refs}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-remote-bases}
