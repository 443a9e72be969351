resources: [widget.yaml]
configMapGenerator:
  - {name: marked, files: [marked.txt]}
