apiVersion: v1
kind: Service
metadata:
  name: lockstep-arm
spec:
  selector:
    app.kubernetes.io/name: lockstep
  ports:
    - name: webhooks
      port: 443
      targetPort: webhooks
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: lockstep-arm
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: lockstep-arm
spec:
  secretName: lockstep-arm-webhooks
  dnsNames: [lockstep-arm.lockstep-arm.svc]
  issuerRef:
    name: lockstep-arm
