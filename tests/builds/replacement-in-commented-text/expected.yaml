apiVersion: v1
data:
  config: |-
    # Where to connect.
    servers: # in order
    # The first one.
    - host: db.internal # replaced
      # Not replaced.
      ports: [1, 2] # both
    debug: false
kind: ConfigMap
metadata:
  name: settings
