apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcegroups.kpt.dev
spec:
  group: kpt.dev
  names:
    kind: ResourceGroup
    plural: resourcegroups
    singular: resourcegroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Reconciling
      type: string
    - jsonPath: .status.conditions[1].status
      name: Stalled
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lists objects that were applied together, and reports the status
          of each.
        properties:
          spec:
            description: The members of the group. Their applier writes this, and
              prunes by it.
            properties:
              descriptor:
                description: Describes the group to people. No controller reads it.
                properties:
                  description:
                    type: string
                  links:
                    items:
                      properties:
                        description:
                          type: string
                        url:
                          type: string
                      required:
                      - description
                      - url
                      type: object
                    type: array
                  revision:
                    type: string
                  type:
                    type: string
                type: object
              resources:
                items:
                  description: An object at any version. The core group and a cluster-scoped
                    object's namespace are empty.
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - group
                  - kind
                  - name
                  - namespace
                  type: object
                type: array
              subgroups:
                description: Other ResourceGroups. A failed one does not stall this
                  one.
                items:
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                type: array
            type: object
          status:
            description: How the members are doing.
            properties:
              conditions:
                description: '`Reconciling`, `Stalled`, and then any others.'
                items:
                  description: One aspect of a group's or a member's state.
                  properties:
                    lastTransitionTime:
                      description: When the status, reason or message last changed.
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation that the entries belong to.
                format: int64
                type: integer
              resourceStatuses:
                description: An entry for each item of `spec.resources`, in its order.
                items:
                  description: An object at any version. The core group and a cluster-scoped
                    object's namespace are empty.
                  properties:
                    actuation:
                      description: 'How the applier''s request went: `Pending`, `Succeeded`,
                        `Skipped` or `Failed`.'
                      type: string
                    conditions:
                      items:
                        description: One aspect of a group's or a member's state.
                        properties:
                          lastTransitionTime:
                            description: When the status, reason or message last changed.
                            format: date-time
                            type: string
                          message:
                            type: string
                          reason:
                            type: string
                          status:
                            type: string
                          type:
                            type: string
                        required:
                        - status
                        - type
                        type: object
                      type: array
                    group:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    reconcile:
                      description: 'Whether the request has had its effect: the words
                        of `actuation`, or `Timeout`.'
                      type: string
                    sourceHash:
                      description: The start of the commit that the object was applied
                        from.
                      type: string
                    status:
                      description: '`Current`, `InProgress`, `Failed`, `Terminating`,
                        `NotFound` or `Unknown`.'
                      type: string
                    strategy:
                      description: 'What the applier means to do: `Apply` or `Delete`.'
                      type: string
                  required:
                  - group
                  - kind
                  - name
                  - namespace
                  - status
                  type: object
                type: array
              subgroupStatuses:
                items:
                  properties:
                    conditions:
                      items:
                        description: One aspect of a group's or a member's state.
                        properties:
                          lastTransitionTime:
                            description: When the status, reason or message last changed.
                            format: date-time
                            type: string
                          message:
                            type: string
                          reason:
                            type: string
                          status:
                            type: string
                          type:
                            type: string
                        required:
                        - status
                        - type
                        type: object
                      type: array
                    name:
                      type: string
                    namespace:
                      type: string
                    status:
                      type: string
                  required:
                  - name
                  - namespace
                  - status
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
