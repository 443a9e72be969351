# Every controller but arm, as cluster-admin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: lockstep
resources:
  - ../base
  - cluster-admin.yaml
