apiVersion: v1
kind: Pod
metadata:
  name: till
  labels: {tier: front}
  finalizers: [first]
spec:
  dropped:
  kept: null
  nodeSelector: {disk: ssd}
  tolerations: [key: old]
  containers:
  - name: app
    env:
    - {name: QUOTED, value: "1"}
    - {name: GONE, value: x}
    ports:
    - {containerPort: 53, protocol: TCP}
    - {containerPort: 53, protocol: UDP}
