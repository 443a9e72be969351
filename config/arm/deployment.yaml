apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep
  labels:
    app.kubernetes.io/part-of: null
spec:
  template:
    spec:
      containers:
        - name: manager
          args: [run, --controllers=arm, --enable-leader-election]
          # The settings and the global credential, as docs/azure.md lists them.
          envFrom:
            - secretRef:
                name: aso-controller-settings
                optional: true
          env:
            - name: AZURE_OPERATOR_MODE
              value: watchers
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - containerPort: 9090
              $patch: delete
          volumeMounts:
            - name: azure-identity
              mountPath: /var/run/secrets/tokens
              readOnly: true
      volumes:
        # For workload identity.
        - name: azure-identity
          projected:
            sources:
              - serviceAccountToken:
                  audience: api://AzureADTokenExchange
                  expirationSeconds: 3600
                  path: azure-identity
