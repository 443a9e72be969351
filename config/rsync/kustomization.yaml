# RootSyncs, RepoSyncs and ResourceGroups alone, as cluster-admin.
# Namespace config-management-system is left out on purpose: deleting it deletes the RootSyncs, and they their objects.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../standalone
patches:
  - target:
      kind: Deployment
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: "--controllers=rsync,resource-group"}
      - {op: remove, path: /spec/template/spec/containers/0/args/2}
      - {op: remove, path: /spec/template/spec/containers/0/ports/1}
  # It serves no artifacts.
  - target:
      kind: NetworkPolicy
    patch: |
      - {op: remove, path: /spec/ingress/0}
  - target:
      kind: Service
    patch: |
      {$patch: delete, apiVersion: v1, kind: Service, metadata: {name: lockstep}}
