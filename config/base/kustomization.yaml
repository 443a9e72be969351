# Lockstep with no rights. The overlays grant them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-system
labels:
  - pairs:
      app.kubernetes.io/name: lockstep
resources:
  - namespace.yaml
  - service-account.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
