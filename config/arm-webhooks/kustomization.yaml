# The arm controller with its admission webhooks. It needs cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-arm
resources:
  - ../arm
  - serving.yaml
  - webhooks.yaml
patches:
  - path: deployment.yaml
