apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: flux
  name: gitrepositories.source.toolkit.fluxcd.io
spec:
  group: source.toolkit.fluxcd.io
  names:
    categories:
    - all
    - fluxcd
    - fluxcd-sources
    kind: GitRepository
    plural: gitrepositories
    shortNames:
    - gitrepo
    singular: gitrepository
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.url
      name: URL
      type: string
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
        description: Publishes the files of a Git repository as an artifact.
        properties:
          spec:
            description: Which repository to follow, and at which reference.
            properties:
              ignore:
                description: Files to leave out, in gitignore syntax. Any rule turns
                  off the default rules.
                type: string
              include:
                description: Other GitRepositories to copy files from.
                items:
                  properties:
                    fromPath:
                      description: Defaults to the root of that repository.
                      type: string
                    repository:
                      description: An object in the same namespace.
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    toPath:
                      description: Defaults to the name of that repository.
                      type: string
                  required:
                  - repository
                  type: object
                type: array
              interval:
                description: The time between checks for a new commit.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              provider:
                description: Who issues the credentials. Defaults to `generic`.
                enum:
                - generic
                - aws
                - azure
                - github
                type: string
              proxySecretRef:
                description: The Secret that names a proxy.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              recurseSubmodules:
                description: Whether to fetch submodules.
                type: boolean
              ref:
                description: |-
                  What to check out. The first that is set of `commit`, `name`, `tag`, `semver` and `branch`
                  counts. The default is the branch `master`.
                properties:
                  branch:
                    type: string
                  commit:
                    description: A whole commit hash.
                    type: string
                  name:
                    description: A full reference, such as `refs/heads/main`.
                    type: string
                  semver:
                    description: A range of versions, of which the highest tag is
                      taken.
                    type: string
                  tag:
                    type: string
                type: object
              secretRef:
                description: The Secret that holds credentials.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              serviceAccountName:
                description: The ServiceAccount to present to a cloud provider.
                type: string
              sparseCheckout:
                description: Path prefixes to limit the artifact to.
                items:
                  type: string
                type: array
              suspend:
                description: Whether to stop checking. The last artifact stays available.
                type: boolean
              timeout:
                default: 60s
                description: The longest that talking to the remote may take.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m))+$
                type: string
              url:
                pattern: ^(http|https|ssh)://.*$
                type: string
              verify:
                description: Which signatures must be valid.
                properties:
                  mode:
                    default: HEAD
                    enum:
                    - head
                    - HEAD
                    - Tag
                    - TagAndHEAD
                    type: string
                  secretRef:
                    description: The Secret that holds the trusted public keys.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
            required:
            - interval
            - url
            type: object
            x-kubernetes-validations:
            - message: serviceAccountName needs provider aws or azure
              rule: '!has(self.serviceAccountName) || (has(self.provider) && self.provider
                in [''aws'', ''azure''])'
          status:
            default:
              observedGeneration: -1
            description: What the controller last did.
            properties:
              artifact:
                description: A gzipped tar archive of a source's files.
                properties:
                  digest:
                    description: The hash of the compressed bytes, as `<algorithm>:<hex>`.
                    pattern: ^[a-z0-9]+(?:[.+_-][a-z0-9]+)*:[a-zA-Z0-9=_-]+$
                    type: string
                  lastUpdateTime:
                    format: date-time
                    type: string
                  metadata:
                    additionalProperties:
                      type: string
                    description: Facts from the origin, such as OCI annotations.
                    type: object
                  path:
                    description: Its place in the storage folder.
                    type: string
                  revision:
                    description: What it was made from, such as `main@sha1:<commit>`.
                    type: string
                  size:
                    description: The compressed size in bytes.
                    format: int64
                    type: integer
                  url:
                    description: Where to download it.
                    type: string
                required:
                - digest
                - lastUpdateTime
                - path
                - revision
                - url
                type: object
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
              includedArtifacts:
                description: The artifacts that `include` copied from.
                items:
                  description: A gzipped tar archive of a source's files.
                  properties:
                    digest:
                      description: The hash of the compressed bytes, as `<algorithm>:<hex>`.
                      pattern: ^[a-z0-9]+(?:[.+_-][a-z0-9]+)*:[a-zA-Z0-9=_-]+$
                      type: string
                    lastUpdateTime:
                      format: date-time
                      type: string
                    metadata:
                      additionalProperties:
                        type: string
                      description: Facts from the origin, such as OCI annotations.
                      type: object
                    path:
                      description: Its place in the storage folder.
                      type: string
                    revision:
                      description: What it was made from, such as `main@sha1:<commit>`.
                      type: string
                    size:
                      description: The compressed size in bytes.
                      format: int64
                      type: integer
                    url:
                      description: Where to download it.
                      type: string
                  required:
                  - digest
                  - lastUpdateTime
                  - path
                  - revision
                  - url
                  type: object
                type: array
              lastHandledReconcileAt:
                description: The last value of the annotation `reconcile.fluxcd.io/requestedAt`
                  that a pass answered.
                type: string
              observedGeneration:
                description: The last generation that was stored or refused.
                format: int64
                type: integer
              observedIgnore:
                description: The `ignore` that the artifact was made with.
                type: string
              observedInclude:
                description: The `include` that the artifact was made with.
                items:
                  properties:
                    fromPath:
                      description: Defaults to the root of that repository.
                      type: string
                    repository:
                      description: An object in the same namespace.
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    toPath:
                      description: Defaults to the name of that repository.
                      type: string
                  required:
                  - repository
                  type: object
                type: array
              observedRecurseSubmodules:
                description: The `recurseSubmodules` that the artifact was made with.
                type: boolean
              observedSparseCheckout:
                description: The `sparseCheckout` that the artifact was made with.
                items:
                  type: string
                type: array
              sourceVerificationMode:
                description: The signatures that were checked.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
