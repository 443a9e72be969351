apiVersion: example.com/v1
kind: Widget
metadata:
  name: a
beside: [new]
above: [new]
after: [new]
unmarked: [new]
spec:
  template:
    spec:
      containers:
        - name: new
