apiVersion: v1
kind: Service
metadata:
  name: till
  annotations: {config.kubernetes.io/local-config: "true"}
spec:
  ports: [port: 80]
---
apiVersion: v1
kind: Pod
metadata: {name: till}
spec:
  containers:
  - name: app
    image: example.com/name/app
    args: [$(PORT), --port=$(PORT), $$(PORT), $(OTHER)]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: files}
data:
  app.json: '{"port": 80, "host": ""}'
  app.yaml: |
    server:
        host: 'old'
        tags:
            - [a, "b"]
