apiVersion: v1
kind: ServiceAccount
metadata:
  name: lockstep
  # Stated here so that the bindings follow when an overlay sets another.
  namespace: lockstep-system
