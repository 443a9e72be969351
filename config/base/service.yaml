# Serves the artifacts of GitRepositories and OCIRepositories to other controllers.
apiVersion: v1
kind: Service
metadata:
  name: lockstep
spec:
  selector:
    app.kubernetes.io/name: lockstep
  ports:
    - name: artifacts
      port: 9090
      targetPort: artifacts
