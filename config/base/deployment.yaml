apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep
  labels:
    # How `flux check`, `flux version` and `flux logs` find it.
    app.kubernetes.io/part-of: flux
spec:
  # Artifacts are on the disk of the Pod that made them, so the Service must reach no other.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstep
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lockstep
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: lockstep
      terminationGracePeriodSeconds: 60
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: lockstep:0.1.0
          args:
            - run
            - --controllers=kustomization,resource-group,rsync,git-repository,oci-repository
            - --storage-adv-addr=lockstep.$(RUNTIME_NAMESPACE).svc:9090
            - --enable-leader-election
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http-prom
              containerPort: 8080
            - name: artifacts
              containerPort: 9090
            - name: healthz
              containerPort: 9440
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
