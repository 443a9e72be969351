# The least-privilege installation with no rights outside its own namespace, which must exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-system
resources:
  - ../least-privilege
patches:
  - target:
      kind: ClusterRoleBinding
    patch: |
      - {op: replace, path: /kind, value: RoleBinding}
  - target:
      kind: Deployment
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --watch-all-namespaces=false}
  - patch: |
      {apiVersion: v1, kind: Namespace, metadata: {name: lockstep-system}, $patch: delete}
