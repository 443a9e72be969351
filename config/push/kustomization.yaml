# Adds the endpoint for webhooks to an installation. The Pod starts once Secret lockstep-push exists.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
patches:
  - target:
      kind: Deployment
      name: lockstep
    path: deployment.yaml
  - target:
      kind: NetworkPolicy
      name: lockstep
    patch: |
      - {op: add, path: /spec/ingress/-, value: {ports: [{port: push}]}}
