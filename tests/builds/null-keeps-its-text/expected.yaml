apiVersion: v1
kind: Service
metadata:
  labels:
    app: a
    copy: "null"
  name: a
spec:
  selector:
    app: a
