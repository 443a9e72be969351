apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: flux
  name: kustomizations.kustomize.toolkit.fluxcd.io
spec:
  group: kustomize.toolkit.fluxcd.io
  names:
    categories:
    - all
    - fluxcd
    - fluxcd-appliers
    kind: Kustomization
    plural: kustomizations
    shortNames:
    - ks
    singular: kustomization
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Keeps the cluster equal to one folder of a source.
        properties:
          spec:
            description: Which folder of which source to build, and how to apply it.
            properties:
              buildMetadata:
                description: Replaces `buildMetadata` in the kustomization file.
                items:
                  enum:
                  - originAnnotations
                  - transformerAnnotations
                  type: string
                type: array
              commonMetadata:
                description: Labels and annotations for the top-level metadata of
                  every object.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              components:
                description: Components to add, relative to `path`.
                items:
                  type: string
                type: array
              decryption:
                description: How to decrypt encrypted files and objects.
                properties:
                  provider:
                    enum:
                    - sops
                    type: string
                  secretRef:
                    description: The Secret that holds the keys.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  serviceAccountName:
                    description: The ServiceAccount to present to a cloud key service.
                    type: string
                required:
                - provider
                type: object
              deletionPolicy:
                description: What deleting this Kustomization does to its objects.
                  The default, `MirrorPrune`, follows `prune`.
                enum:
                - MirrorPrune
                - Delete
                - WaitForTermination
                - Orphan
                type: string
              dependsOn:
                description: Kustomizations that must be Ready before this one is
                  applied.
                items:
                  description: Another Kustomization.
                  properties:
                    name:
                      type: string
                    namespace:
                      description: Defaults to this Kustomization's namespace.
                      type: string
                    readyExpr:
                      description: A CEL expression over `dep` and `self` that replaces
                        the readiness test.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              force:
                default: false
                description: Whether to recreate an object when an immutable field
                  changes.
                type: boolean
              healthCheckExprs:
                description: CEL expressions that judge the health of custom resources.
                items:
                  description: How to judge one kind, or every kind of a group.
                  properties:
                    apiVersion:
                      type: string
                    current:
                      description: True when the object is healthy.
                      type: string
                    failed:
                      description: True when the object will not become healthy.
                      type: string
                    inProgress:
                      description: True while the object is on its way.
                      type: string
                    kind:
                      type: string
                  required:
                  - apiVersion
                  - current
                  type: object
                type: array
              healthChecks:
                description: Objects that must be healthy before this is Ready.
                items:
                  description: An object to wait for.
                  properties:
                    apiVersion:
                      description: Defaults to `apps/v1`. Only the group matters.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      description: Required for a namespaced kind.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              ignore:
                description: Fields whose live values are left alone.
                items:
                  properties:
                    paths:
                      description: JSON Pointers.
                      items:
                        type: string
                      type: array
                    target:
                      description: Which objects are meant. Names are anchored regular
                        expressions.
                      properties:
                        annotationSelector:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        labelSelector:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        version:
                          type: string
                      type: object
                  required:
                  - paths
                  type: object
                type: array
              ignoreMissingComponents:
                description: Whether to skip entries of `components` that do not exist.
                type: boolean
              images:
                description: Image changes, merged with those of the kustomization
                  file.
                items:
                  properties:
                    digest:
                      type: string
                    name:
                      description: The image to change, without its tag.
                      type: string
                    newName:
                      type: string
                    newTag:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              interval:
                description: The time between checks when nothing happens. `0s` turns
                  the timer off.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              kubeConfig:
                description: Another cluster to apply to.
                properties:
                  configMapRef:
                    description: A ConfigMap that says how to get a short-lived token.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  secretRef:
                    description: A Secret that holds a kubeconfig.
                    properties:
                      key:
                        description: Defaults to `value`, then `value.yaml`.
                        type: string
                      name:
                        type: string
                    required:
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set either spec.kubeConfig.configMapRef or spec.kubeConfig.secretRef
                  rule: has(self.configMapRef) != has(self.secretRef)
              namePrefix:
                description: Replaces `namePrefix` in the kustomization file.
                maxLength: 200
                minLength: 1
                type: string
              nameSuffix:
                description: Replaces `nameSuffix` in the kustomization file.
                maxLength: 200
                minLength: 1
                type: string
              patches:
                description: Patches to apply after those of the kustomization file.
                items:
                  properties:
                    patch:
                      description: A strategic merge patch or a JSON patch, as YAML
                        or JSON text.
                      type: string
                    target:
                      description: Which objects are meant. Names are anchored regular
                        expressions.
                      properties:
                        annotationSelector:
                          type: string
                        group:
                          type: string
                        kind:
                          type: string
                        labelSelector:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        version:
                          type: string
                      type: object
                  required:
                  - patch
                  type: object
                type: array
              path:
                description: The folder to build, relative to the root of the source.
                type: string
              postBuild:
                description: Variables to substitute in the built objects.
                properties:
                  substitute:
                    additionalProperties:
                      type: string
                    description: Values that win over those of `substituteFrom`.
                    type: object
                  substituteFrom:
                    description: ConfigMaps and Secrets that hold values. Later ones
                      win.
                    items:
                      properties:
                        kind:
                          enum:
                          - Secret
                          - ConfigMap
                          type: string
                        name:
                          maxLength: 253
                          minLength: 1
                          type: string
                        optional:
                          default: false
                          description: Whether it may be absent.
                          type: boolean
                      required:
                      - kind
                      - name
                      type: object
                    type: array
                  substituteStrategy:
                    description: Whether to substitute even when no variable is defined.
                    enum:
                    - WithVariables
                    - Always
                    type: string
                type: object
              prune:
                description: Whether to delete objects that leave the source.
                type: boolean
              retryInterval:
                description: The longest time between retries after a failure. Defaults
                  to `interval`.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              serviceAccountName:
                description: The ServiceAccount in this namespace to act as.
                type: string
              sourceRef:
                description: The source that holds the files.
                properties:
                  apiVersion:
                    description: Not used.
                    type: string
                  kind:
                    enum:
                    - OCIRepository
                    - GitRepository
                    - Bucket
                    - ExternalArtifact
                    type: string
                  name:
                    type: string
                  namespace:
                    description: Defaults to the Kustomization's namespace.
                    type: string
                required:
                - kind
                - name
                type: object
              suspend:
                description: Whether to stop reconciling.
                type: boolean
              targetNamespace:
                description: Replaces `namespace` in the kustomization file.
                maxLength: 63
                minLength: 1
                type: string
              timeout:
                description: How long to wait for health or termination. Defaults
                  to `interval` less 30s, and is never under 30s.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              wait:
                description: Whether Ready waits for every applied object to be healthy.
                  Overrides `healthChecks`.
                type: boolean
            required:
            - interval
            - prune
            - sourceRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the controller last did.
            properties:
              conditions:
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status, reason or message last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object when this was set.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word that programs can match.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              history:
                description: The last five distinct outcomes, newest first.
                items:
                  description: The runs that had one build and one outcome.
                  properties:
                    digest:
                      description: The hash of the built YAML.
                      type: string
                    firstReconciled:
                      format: date-time
                      type: string
                    lastReconciled:
                      format: date-time
                      type: string
                    lastReconciledDuration:
                      type: string
                    lastReconciledStatus:
                      type: string
                    metadata:
                      additionalProperties:
                        type: string
                      description: The revision, and the origin revision if there
                        is one.
                      type: object
                    totalReconciliations:
                      format: int64
                      type: integer
                  required:
                  - digest
                  - firstReconciled
                  - lastReconciled
                  - lastReconciledDuration
                  - lastReconciledStatus
                  - totalReconciliations
                  type: object
                type: array
              inventory:
                description: The objects that this Kustomization may delete.
                properties:
                  entries:
                    items:
                      properties:
                        id:
                          description: '`<namespace>_<name>_<group>_<kind>`.'
                          type: string
                        v:
                          description: The API version it was applied at.
                          type: string
                      required:
                      - id
                      - v
                      type: object
                    type: array
                required:
                - entries
                type: object
              lastAppliedOriginRevision:
                description: The commit that the last applied artifact was built from,
                  if the source tells.
                type: string
              lastAppliedRevision:
                description: The last revision that was applied and found healthy.
                type: string
              lastAttemptedRevision:
                description: The last revision that a run started on.
                type: string
              lastHandledReconcileAt:
                description: The last value of the annotation `reconcile.fluxcd.io/requestedAt`
                  that a run answered.
                type: string
              observedGeneration:
                description: The last generation that was Ready.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
