# Builds to a patch, not to an installation. It replaces Config Sync's ResourceGroup controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - patch.yaml
