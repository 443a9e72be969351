apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: production
resources:
  - namespace.yaml
  - ../base
  - disruption-budget.yaml
replicas:
  - name: web
    count: 3
patches:
  - path: resources.yaml
