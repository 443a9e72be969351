apiVersion: example.com/v1
kind: Widget
metadata:
  name: widget
  namespace: first
parts:
- name: patched
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: widget
  namespace: second
parts:
- name: patched
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: widget
  namespace: third
parts:
- name: patched
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: widget
  namespace: with-schema
parts:
- name: patched
- name: own
