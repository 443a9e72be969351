above:
- new
- old
after:
- new
- old
apiVersion: example.com/v1
beside:
- new
- old
kind: Widget
metadata:
  name: a
spec:
  template:
    spec:
      containers:
      - name: new
      - name: old
unmarked:
- new
