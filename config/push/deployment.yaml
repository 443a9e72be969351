- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --push-addr=:9292
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --push-secret-file=/etc/lockstep/push/token
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value:
    name: push
    containerPort: 9292
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value:
    name: push
    mountPath: /etc/lockstep/push
    readOnly: true
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: push
    secret:
      secretName: lockstep-push
