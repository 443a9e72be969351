apiVersion: v1
data:
  marked.txt: "\uFEFF\x61\x3D\x62\x20\x63\n"
kind: ConfigMap
metadata:
  name: marked-7kkkt42mc2
---
apiVersion: example.com/v1
kind: Widget
metadata:
  annotations:
    key: value
  name: a
text: "a\uFEFFb"
