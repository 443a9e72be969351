apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: web
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
configMapGenerator:
  # Its name gets a hash of its content, so editing the page rolls the Deployment.
  - name: page
    files:
      - index.html
