apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app: new
    team: "1"
  name: till
spec:
  selector:
    matchLabels:
      app: new
  template:
    metadata:
      labels:
        app: new
