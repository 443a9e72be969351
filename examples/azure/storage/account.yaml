apiVersion: arm.lockstep.dev/v1alpha1
kind: ArmResource
metadata:
  name: uploads
spec:
  type: Microsoft.Storage/storageAccounts
  apiVersion: "2021-04-01"
  owner:
    name: lockstep-example
  # It must be unique in all of Azure, so choose your own.
  azureName: lockstepexampleuploads
  body:
    location: westeurope
    kind: StorageV2
    sku:
      name: Standard_LRS
    properties:
      allowBlobPublicAccess: false
  outputs:
    - action: listKeys
      path: /keys/0/value
      secret:
        name: uploads
        key: key
