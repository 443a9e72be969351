# Runs Lockstep in a cluster. Apply crds/ first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-system
labels:
  - pairs:
      app.kubernetes.io/name: lockstep
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
images:
  # Build the Dockerfile, push the image, and put its address in newName.
  - name: lockstep
    newName: lockstep
    newTag: 0.1.0
