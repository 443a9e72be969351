apiVersion: resources.azure.com/v1api20200601
kind: ResourceGroup
metadata:
  name: lockstep-example
spec:
  location: westeurope
