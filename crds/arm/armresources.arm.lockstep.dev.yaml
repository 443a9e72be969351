apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: armresources.arm.lockstep.dev
spec:
  group: arm.lockstep.dev
  names:
    kind: ArmResource
    plural: armresources
    singular: armresource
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
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An Azure resource of any type, in Azure Resource Manager's own
          JSON.
        properties:
          spec:
            description: The resource as it should be in Azure. Paths are JSON Pointers.
            properties:
              adopt:
                description: Allows taking over a resource that exists already. It
                  is overwritten, and deleted with the object.
                type: boolean
              apiVersion:
                description: Of the type, such as `2020-11-01`.
                type: string
              azureName:
                description: The last segment of the id. Defaults to the object's
                  own name.
                type: string
              body:
                description: Sent as written, with the inputs and the preserved paths
                  filled in.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              inputs:
                items:
                  description: A string for the body, from exactly one source.
                  properties:
                    configMap:
                      description: A key of a Secret or a ConfigMap in this namespace.
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                      required:
                      - key
                      - name
                      type: object
                    path:
                      description: Where in the body it goes.
                      type: string
                    reference:
                      description: The id of another object in this namespace.
                      properties:
                        kind:
                          enum:
                          - ResourceGroup
                          - ArmResource
                          type: string
                        name:
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    secret:
                      description: A key of a Secret or a ConfigMap in this namespace.
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                      required:
                      - key
                      - name
                      type: object
                  required:
                  - path
                  type: object
                type: array
              outputs:
                items:
                  description: A value that Azure gives, copied to exactly one destination.
                  properties:
                    action:
                      description: A POST that only reads, such as `listKeys`. Its
                        answer may go only to a Secret.
                      type: string
                    configMap:
                      description: A key of a Secret or a ConfigMap in this namespace.
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                      required:
                      - key
                      - name
                      type: object
                    path:
                      description: Where it is in the resource, or in the answer to
                        the action.
                      type: string
                    secret:
                      description: A key of a Secret or a ConfigMap in this namespace.
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                      required:
                      - key
                      - name
                      type: object
                  required:
                  - path
                  type: object
                type: array
              owner:
                description: 'What the resource is in: an object in this namespace,
                  or an id.'
                properties:
                  armId:
                    type: string
                  kind:
                    enum:
                    - ResourceGroup
                    - ArmResource
                    type: string
                  name:
                    type: string
                type: object
              preserve:
                description: Paths that keep their live value when the body omits
                  them.
                items:
                  type: string
                type: array
              type:
                description: Such as `Microsoft.Network/virtualNetworks/subnets`.
                type: string
            required:
            - apiVersion
            - owner
            - type
            type: object
          status:
            default:
              observedGeneration: -1
            description: How the resource is doing. It holds nothing else of what
              Azure answers, which may be secret.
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
              managedId:
                description: The one id that this object writes to and deletes. It
                  is stored before the first write.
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
              provisioningState:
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
