apiVersion: apps/v1
kind: Deployment
metadata:
  name: resource-group-controller-manager
  namespace: resource-group-system
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      containers:
        - name: manager
          image: lockstep:0.1.0
          command: [/usr/local/bin/lockstep]
          args:
            - run
            - --controllers=resource-group
            - --enable-leader-election
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          livenessProbe:
            httpGet:
              path: /healthz
              port: 9440
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9440
        # Lockstep serves its metrics to Prometheus, and sends none by OTLP.
        - name: otel-agent
          $patch: delete
