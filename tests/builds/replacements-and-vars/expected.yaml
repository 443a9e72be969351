apiVersion: v1
data:
  app.json: '{"host":"shop-till","port":80}'
  app.yaml: |-
    server:
      host: 'shop-till'
      tags:
      - [a, "b"]
kind: ConfigMap
metadata:
  labels:
    for: shop-till
  name: shop-files
---
apiVersion: v1
kind: Pod
metadata:
  name: shop-till
spec:
  containers:
  - args:
    - 80
    - --port=80
    - $(PORT)
    - $(OTHER)
    image: example.com/shop-till/app
    name: app
