# The arm controller in a Pod of its own, so that its Azure credential serves nothing else.
# The CRDs are left out on purpose: deleting them deletes every resource in Azure. Apply crds/arm first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-arm
labels:
  - pairs:
      app.kubernetes.io/name: lockstep
resources:
  - ../base
  - rbac.yaml
patches:
  - path: deployment.yaml
  # It serves no artifacts.
  - target:
      kind: Service|NetworkPolicy
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
