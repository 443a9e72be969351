apiVersion: v1
kind: Namespace
metadata:
  name: lockstep-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
