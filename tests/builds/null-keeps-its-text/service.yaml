apiVersion: v1
kind: Service
metadata:
  name: a
  labels: {copy: old}
spec:
  selector: null
