apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: resourcegroups.resources.azure.com
spec:
  group: resources.azure.com
  names:
    kind: ResourceGroup
    plural: resourcegroups
    singular: resourcegroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].severity
      name: Severity
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1api20200601
    schema:
      openAPIV3Schema:
        description: An Azure resource group. Deleting it deletes everything in the
          group.
        properties:
          spec:
            description: The group as it should be in Azure.
            properties:
              azureName:
                description: The name in Azure. Defaults to the object's own, and
                  cannot change once the group is managed.
                maxLength: 90
                minLength: 1
                type: string
              location:
                type: string
              managedBy:
                description: The id of the resource that manages this group.
                type: string
              operatorSpec:
                description: Not supported. It is in the schema so that it is refused,
                  not dropped.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tags:
                additionalProperties:
                  type: string
                type: object
            required:
            - location
            type: object
            x-kubernetes-validations:
            - message: Lockstep does not support spec.operatorSpec
              rule: '!has(self.operatorSpec)'
          status:
            default:
              observedGeneration: -1
            description: The group as Azure last showed it.
            properties:
              conditions:
                items:
                  description: One aspect of an object's state. True is healthy.
                  properties:
                    lastTransitionTime:
                      description: When any of the other fields last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation of the object when this was set.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one word that programs can match.
                      type: string
                    severity:
                      description: Only for False. Info is work in progress, a Warning
                        may pass by itself, and an Error needs a person.
                      enum:
                      - Info
                      - Warning
                      - Error
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              id:
                description: The id of the resource, once it has been seen to exist.
                type: string
              location:
                type: string
              managedBy:
                type: string
              managedId:
                description: The one id that this object writes to and deletes. It
                  is stored before the first write.
                type: string
              name:
                type: string
              observedGeneration:
                description: The generation that the conditions speak of.
                format: int64
                type: integer
              operation:
                description: Work that Azure has accepted and not finished. No other
                  request is sent until it ends.
                properties:
                  generation:
                    description: The generation that was sent.
                    format: int64
                    type: integer
                  nextPollTime:
                    format: date-time
                    type: string
                  polling:
                    description: Whether the URL came from a header, and from which,
                      or is the resource's own.
                    enum:
                    - AsyncOperation
                    - Location
                    - Resource
                    type: string
                  revision:
                    description: A hash of the versions of all that went into the
                      request. Empty if they are not known.
                    type: string
                  url:
                    type: string
                  verb:
                    enum:
                    - PUT
                    - DELETE
                    type: string
                required:
                - generation
                - polling
                - url
                - verb
                type: object
              properties:
                properties:
                  provisioningState:
                    type: string
                type: object
              tags:
                additionalProperties:
                  type: string
                type: object
              type:
                type: string
              unansweredSince:
                description: When a write was sent whose answer is not known.
                format: date-time
                type: string
              unansweredVerb:
                description: The verb of that write. Absent means PUT.
                enum:
                - PUT
                - DELETE
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
