apiVersion: v1
kind: ConfigMap
metadata:
  name: app
data:
  LOG_LEVEL: info
  CACHE_URL: redis://cache:6379
  REQUEST_TIMEOUT: 30s
---
apiVersion: v1
kind: Secret
metadata:
  name: app
stringData:
  DATABASE_PASSWORD: placeholder
