resources: [deployment.yaml]
commonLabels: {app: old}
