apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  config: |
    # Where to connect.
    servers:   # in order
        # The first one.
        - host: localhost  # replaced
          # Not replaced.
          ports: [1, 2] # both

    debug: false
