# Ready once the group and the account exist in Azure, and the Secret holds the account's key.
# It needs the arm controller, a credential, and Microsoft.Storage/storageAccounts in AZURE_ALLOWED_TYPES.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: storage
  namespace: flux-system
spec:
  interval: 10m
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./azure/storage
  targetNamespace: default
  prune: true
  wait: true
  timeout: 10m
