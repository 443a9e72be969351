# Builds to a patch, not to an installation. Commit it beside Flux's gotk-components.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - patch.yaml
