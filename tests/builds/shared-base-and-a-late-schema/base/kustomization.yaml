resources: [widget.yaml]
patches: [{path: patch.yaml}]
