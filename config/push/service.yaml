# Apart from Service lockstep, so that exposing this one does not expose the artifacts.
apiVersion: v1
kind: Service
metadata:
  name: lockstep-push
  namespace: lockstep-system
  labels:
    app.kubernetes.io/name: lockstep
spec:
  selector:
    app.kubernetes.io/name: lockstep
  ports:
    - name: http
      port: 80
      targetPort: push
