# Artifacts hold private repositories and are served without authentication, so only Pods in this
# namespace and in Flux's may fetch them. Any Pod may read the metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockstep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: lockstep
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: artifacts
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: flux-system
    - ports:
        - port: http-prom
        - port: healthz
