apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rootsyncs.configsync.gke.io
spec:
  group: configsync.gke.io
  names:
    kind: RootSync
    plural: rootsyncs
    singular: rootsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.rendering.commit
      name: RenderingCommit
      type: string
    - jsonPath: .status.rendering.errorSummary.totalCount
      name: RenderingErrorCount
      type: integer
    - jsonPath: .status.source.commit
      name: SourceCommit
      type: string
    - jsonPath: .status.source.errorSummary.totalCount
      name: SourceErrorCount
      type: integer
    - jsonPath: .status.sync.commit
      name: SyncCommit
      type: string
    - jsonPath: .status.sync.errorSummary.totalCount
      name: SyncErrorCount
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Syncs objects of any scope from a source.
        properties:
          spec:
            description: Where the objects come from, and how they are applied.
            properties:
              git:
                description: The source when `sourceType` is `git`.
                properties:
                  auth:
                    enum:
                    - ssh
                    - cookiefile
                    - gcenode
                    - gcpserviceaccount
                    - token
                    - githubapp
                    - none
                    type: string
                  branch:
                    description: Defaults to `master`.
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  dir:
                    description: The folder to sync. Defaults to the root.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  noSSLVerify:
                    type: boolean
                  period:
                    description: The time between checks of the source.
                    type: string
                  proxy:
                    type: string
                  repo:
                    type: string
                  revision:
                    description: A commit, tag or reference. Unless it is `HEAD`,
                      it wins over the branch.
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                required:
                - auth
                - repo
                type: object
              helm:
                description: The source when `sourceType` is `helm`.
                properties:
                  auth:
                    enum:
                    - gcenode
                    - gcpserviceaccount
                    - k8sserviceaccount
                    - token
                    - none
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  chart:
                    type: string
                  deployNamespace:
                    description: The namespace to put the chart's objects in.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  includeCRDs:
                    type: boolean
                  namespace:
                    description: The namespace of the release. Defaults to `default`.
                    type: string
                  period:
                    description: The time between checks of the source.
                    type: string
                  releaseName:
                    type: string
                  repo:
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  values:
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFileRefs:
                    items:
                      description: An immutable ConfigMap that holds values.
                      properties:
                        dataKey:
                          description: Defaults to `values.yaml`.
                          type: string
                        name:
                          type: string
                      type: object
                    type: array
                  version:
                    type: string
                required:
                - auth
                - chart
                - repo
                type: object
              monitoring:
                properties:
                  enabled:
                    default: true
                    description: Whether to export metrics.
                    type: boolean
                type: object
              oci:
                description: The source when `sourceType` is `oci`.
                properties:
                  auth:
                    enum:
                    - gcenode
                    - gcpserviceaccount
                    - k8sserviceaccount
                    - token
                    - none
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  dir:
                    description: The folder to sync. Defaults to the root.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  image:
                    type: string
                  period:
                    description: The time between checks of the source.
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                required:
                - auth
                - image
                type: object
              override:
                description: Settings that differ from the defaults.
                nullable: true
                properties:
                  apiServerTimeout:
                    type: string
                  enableShellInRendering:
                    type: boolean
                  gitSyncDepth:
                    format: int64
                    minimum: 0
                    type: integer
                  logLevels:
                    description: For the containers of Config Sync's reconciler.
                    items:
                      properties:
                        containerName:
                          pattern: ^(reconciler|git-sync|hydration-controller|oci-sync|helm-sync|gcenode-askpass-sidecar|otel-agent)$
                          type: string
                        logLevel:
                          maximum: 10
                          minimum: -10
                          type: integer
                      required:
                      - containerName
                      - logLevel
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - containerName
                    x-kubernetes-list-type: map
                  namespaceStrategy:
                    description: Whether a Namespace that is used but not declared
                      is created.
                    enum:
                    - implicit
                    - explicit
                    type: string
                  reconcileTimeout:
                    description: The longest wait for objects to be ready, or to be
                      gone. Defaults to `5m`.
                    type: string
                  resources:
                    description: For the containers of Config Sync's reconciler.
                    items:
                      properties:
                        containerName:
                          pattern: ^(reconciler|git-sync|hydration-controller|oci-sync|helm-sync|gcenode-askpass-sidecar|otel-agent)$
                          type: string
                        cpuLimit:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                      type: object
                    type: array
                  roleRefs:
                    description: The roles of the RootSync's ServiceAccount. With
                      none, it has every right.
                    items:
                      properties:
                        kind:
                          enum:
                          - Role
                          - ClusterRole
                          type: string
                        name:
                          type: string
                        namespace:
                          description: Where the role is bound. With none, in the
                            whole cluster.
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    type: array
                  statusMode:
                    description: '`disabled` leaves the status of the ResourceGroup
                      empty.'
                    pattern: ^(enabled|disabled|)$
                    type: string
                type: object
              sourceFormat:
                description: How the source is laid out. Defaults to `hierarchy`.
                pattern: ^(hierarchy|unstructured|)$
                type: string
              sourceType:
                default: git
                pattern: ^(git|oci|helm)$
                type: string
            type: object
          status:
            description: How far each stage of syncing has got.
            properties:
              conditions:
                items:
                  description: One aspect of the state.
                  properties:
                    commit:
                      type: string
                    errorSourceRefs:
                      description: The fields of the status that hold further errors.
                      items:
                        type: string
                      type: array
                    errorSummary:
                      properties:
                        errorCountAfterTruncation:
                          type: integer
                        totalCount:
                          type: integer
                        truncated:
                          description: Whether errors were left out to make the status
                            fit.
                          type: boolean
                      type: object
                    errors:
                      items:
                        properties:
                          code:
                            description: The digits of a KNV code.
                            type: string
                          errorMessage:
                            type: string
                          errorResources:
                            items:
                              properties:
                                gvk:
                                  properties:
                                    group:
                                      type: string
                                    kind:
                                      type: string
                                    version:
                                      type: string
                                  required:
                                  - group
                                  - kind
                                  - version
                                  type: object
                                name:
                                  type: string
                                namespace:
                                  type: string
                                sourcePath:
                                  description: The file that declares it.
                                  type: string
                              type: object
                            type: array
                        required:
                        - code
                        - errorMessage
                        type: object
                      type: array
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    lastUpdateTime:
                      description: When any field last changed.
                      format: date-time
                      nullable: true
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
              lastSyncedCommit:
                description: The last commit that was synced without errors.
                type: string
              observedGeneration:
                default: 0
                format: int64
                type: integer
              reconciler:
                description: The name of the ServiceAccount that it acts as.
                type: string
              rendering:
                description: Running kustomize or Helm.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  message:
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
              source:
                description: Fetching and parsing.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
              sync:
                description: Applying and pruning.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.rendering.commit
      name: RenderingCommit
      type: string
    - jsonPath: .status.rendering.errorSummary.totalCount
      name: RenderingErrorCount
      type: integer
    - jsonPath: .status.source.commit
      name: SourceCommit
      type: string
    - jsonPath: .status.source.errorSummary.totalCount
      name: SourceErrorCount
      type: integer
    - jsonPath: .status.sync.commit
      name: SyncCommit
      type: string
    - jsonPath: .status.sync.errorSummary.totalCount
      name: SyncErrorCount
      type: integer
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Syncs objects of any scope from a source.
        properties:
          spec:
            description: Where the objects come from, and how they are applied.
            properties:
              git:
                description: The source when `sourceType` is `git`.
                properties:
                  auth:
                    enum:
                    - ssh
                    - cookiefile
                    - gcenode
                    - gcpserviceaccount
                    - token
                    - githubapp
                    - none
                    type: string
                  branch:
                    description: Defaults to `master`.
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  dir:
                    description: The folder to sync. Defaults to the root.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  noSSLVerify:
                    type: boolean
                  period:
                    description: The time between checks of the source.
                    type: string
                  proxy:
                    type: string
                  repo:
                    type: string
                  revision:
                    description: A commit, tag or reference. Unless it is `HEAD`,
                      it wins over the branch.
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                required:
                - auth
                - repo
                type: object
              helm:
                description: The source when `sourceType` is `helm`.
                properties:
                  auth:
                    enum:
                    - gcenode
                    - gcpserviceaccount
                    - k8sserviceaccount
                    - token
                    - none
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  chart:
                    type: string
                  deployNamespace:
                    description: The namespace to put the chart's objects in.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  includeCRDs:
                    type: boolean
                  namespace:
                    description: The namespace of the release. Defaults to `default`.
                    type: string
                  period:
                    description: The time between checks of the source.
                    type: string
                  releaseName:
                    type: string
                  repo:
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  values:
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFileRefs:
                    items:
                      description: An immutable ConfigMap that holds values.
                      properties:
                        dataKey:
                          description: Defaults to `values.yaml`.
                          type: string
                        name:
                          type: string
                      type: object
                    type: array
                  version:
                    type: string
                required:
                - auth
                - chart
                - repo
                type: object
              monitoring:
                properties:
                  enabled:
                    default: true
                    description: Whether to export metrics.
                    type: boolean
                type: object
              oci:
                description: The source when `sourceType` is `oci`.
                properties:
                  auth:
                    enum:
                    - gcenode
                    - gcpserviceaccount
                    - k8sserviceaccount
                    - token
                    - none
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key `cert` holds the authority to
                      trust.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                  dir:
                    description: The folder to sync. Defaults to the root.
                    type: string
                  gcpServiceAccountEmail:
                    type: string
                  image:
                    type: string
                  period:
                    description: The time between checks of the source.
                    type: string
                  secretRef:
                    description: The Secret that holds credentials.
                    nullable: true
                    properties:
                      name:
                        type: string
                    type: object
                required:
                - auth
                - image
                type: object
              override:
                description: Settings that differ from the defaults.
                nullable: true
                properties:
                  apiServerTimeout:
                    type: string
                  enableShellInRendering:
                    type: boolean
                  gitSyncDepth:
                    format: int64
                    minimum: 0
                    type: integer
                  logLevels:
                    description: For the containers of Config Sync's reconciler.
                    items:
                      properties:
                        containerName:
                          pattern: ^(reconciler|git-sync|hydration-controller|oci-sync|helm-sync|gcenode-askpass-sidecar|otel-agent)$
                          type: string
                        logLevel:
                          maximum: 10
                          minimum: -10
                          type: integer
                      required:
                      - containerName
                      - logLevel
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - containerName
                    x-kubernetes-list-type: map
                  namespaceStrategy:
                    description: Whether a Namespace that is used but not declared
                      is created.
                    enum:
                    - implicit
                    - explicit
                    type: string
                  reconcileTimeout:
                    description: The longest wait for objects to be ready, or to be
                      gone. Defaults to `5m`.
                    type: string
                  resources:
                    description: For the containers of Config Sync's reconciler.
                    items:
                      properties:
                        containerName:
                          pattern: ^(reconciler|git-sync|hydration-controller|oci-sync|helm-sync|gcenode-askpass-sidecar|otel-agent)$
                          type: string
                        cpuLimit:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                      type: object
                    type: array
                  roleRefs:
                    description: The roles of the RootSync's ServiceAccount. With
                      none, it has every right.
                    items:
                      properties:
                        kind:
                          enum:
                          - Role
                          - ClusterRole
                          type: string
                        name:
                          type: string
                        namespace:
                          description: Where the role is bound. With none, in the
                            whole cluster.
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    type: array
                  statusMode:
                    description: '`disabled` leaves the status of the ResourceGroup
                      empty.'
                    pattern: ^(enabled|disabled|)$
                    type: string
                type: object
              sourceFormat:
                description: How the source is laid out. Defaults to `hierarchy`.
                pattern: ^(hierarchy|unstructured|)$
                type: string
              sourceType:
                default: git
                pattern: ^(git|oci|helm)$
                type: string
            type: object
          status:
            description: How far each stage of syncing has got.
            properties:
              conditions:
                items:
                  description: One aspect of the state.
                  properties:
                    commit:
                      type: string
                    errorSourceRefs:
                      description: The fields of the status that hold further errors.
                      items:
                        type: string
                      type: array
                    errorSummary:
                      properties:
                        errorCountAfterTruncation:
                          type: integer
                        totalCount:
                          type: integer
                        truncated:
                          description: Whether errors were left out to make the status
                            fit.
                          type: boolean
                      type: object
                    errors:
                      items:
                        properties:
                          code:
                            description: The digits of a KNV code.
                            type: string
                          errorMessage:
                            type: string
                          errorResources:
                            items:
                              properties:
                                gvk:
                                  properties:
                                    group:
                                      type: string
                                    kind:
                                      type: string
                                    version:
                                      type: string
                                  required:
                                  - group
                                  - kind
                                  - version
                                  type: object
                                name:
                                  type: string
                                namespace:
                                  type: string
                                sourcePath:
                                  description: The file that declares it.
                                  type: string
                              type: object
                            type: array
                        required:
                        - code
                        - errorMessage
                        type: object
                      type: array
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    lastUpdateTime:
                      description: When any field last changed.
                      format: date-time
                      nullable: true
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
              lastSyncedCommit:
                description: The last commit that was synced without errors.
                type: string
              observedGeneration:
                default: 0
                format: int64
                type: integer
              reconciler:
                description: The name of the ServiceAccount that it acts as.
                type: string
              rendering:
                description: Running kustomize or Helm.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  message:
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
              source:
                description: Fetching and parsing.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
              sync:
                description: Applying and pruning.
                properties:
                  commit:
                    type: string
                  errorSummary:
                    properties:
                      errorCountAfterTruncation:
                        type: integer
                      totalCount:
                        type: integer
                      truncated:
                        description: Whether errors were left out to make the status
                          fit.
                        type: boolean
                    type: object
                  errors:
                    items:
                      properties:
                        code:
                          description: The digits of a KNV code.
                          type: string
                        errorMessage:
                          type: string
                        errorResources:
                          items:
                            properties:
                              gvk:
                                properties:
                                  group:
                                    type: string
                                  kind:
                                    type: string
                                  version:
                                    type: string
                                required:
                                - group
                                - kind
                                - version
                                type: object
                              name:
                                type: string
                              namespace:
                                type: string
                              sourcePath:
                                description: The file that declares it.
                                type: string
                            type: object
                          type: array
                      required:
                      - code
                      - errorMessage
                      type: object
                    type: array
                  gitStatus:
                    properties:
                      branch:
                        type: string
                      dir:
                        type: string
                      repo:
                        type: string
                      revision:
                        type: string
                    required:
                    - branch
                    - dir
                    - repo
                    - revision
                    type: object
                  helmStatus:
                    properties:
                      chart:
                        type: string
                      repo:
                        type: string
                      version:
                        type: string
                    required:
                    - chart
                    - repo
                    - version
                    type: object
                  lastUpdate:
                    format: date-time
                    nullable: true
                    type: string
                  ociStatus:
                    properties:
                      dir:
                        type: string
                      image:
                        type: string
                    required:
                    - dir
                    - image
                    type: object
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
