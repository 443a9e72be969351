apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep
spec:
  template:
    spec:
      containers:
        - name: manager
          env:
            - name: AZURE_OPERATOR_MODE
              value: both
          ports:
            - name: webhooks
              containerPort: 9443
          volumeMounts:
            - name: certificate
              mountPath: /tmp/k8s-webhook-server/serving-certs
              readOnly: true
      volumes:
        - name: certificate
          secret:
            secretName: lockstep-arm-webhooks
