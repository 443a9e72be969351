apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: flux
  name: ocirepositories.source.toolkit.fluxcd.io
spec:
  group: source.toolkit.fluxcd.io
  names:
    categories:
    - all
    - fluxcd
    - fluxcd-sources
    kind: OCIRepository
    plural: ocirepositories
    shortNames:
    - ocirepo
    singular: ocirepository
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
        description: Publishes one layer of an OCI artifact.
        properties:
          spec:
            description: Which repository of a registry to follow, and at which reference.
            properties:
              certSecretRef:
                description: The Secret that holds `ca.crt`, `tls.crt` and `tls.key`.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              ignore:
                description: Files to leave out, in gitignore syntax. Any rule turns
                  off the default rules.
                type: string
              insecure:
                description: Whether the registry may be reached over plain HTTP.
                type: boolean
              interval:
                description: The time between checks for a new digest.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
              layerSelector:
                description: Which layer to publish, and how.
                properties:
                  mediaType:
                    description: The first layer of this type is taken. Defaults to
                      the first of all.
                    type: string
                  operation:
                    description: '`extract`, the default, applies the ignore rules.
                      `copy` publishes the layer as it is.'
                    enum:
                    - extract
                    - copy
                    type: string
                type: object
              provider:
                default: generic
                description: Who issues the credentials.
                enum:
                - generic
                - aws
                - azure
                - gcp
                type: string
              proxySecretRef:
                description: The Secret that names a proxy.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              ref:
                description: |-
                  What to pull. The first that is set of `digest`, `semver` and `tag` counts. The default is the tag
                  `latest`.
                properties:
                  digest:
                    description: Of a manifest, as `sha256:<hex>`.
                    type: string
                  semver:
                    description: A range of versions, of which the highest tag is
                      taken.
                    type: string
                  semverFilter:
                    description: A regular expression that a tag must match before
                      `semver` considers it.
                    type: string
                  tag:
                    type: string
                type: object
              secretRef:
                description: An image pull Secret.
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              serviceAccountName:
                description: A ServiceAccount whose image pull Secrets are used too.
                type: string
              suspend:
                description: Whether to stop checking. The last artifact stays available.
                type: boolean
              timeout:
                default: 60s
                description: The longest that talking to the registry may take.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m))+$
                type: string
              url:
                description: As `oci://<host>/<repository>`, with no tag.
                pattern: ^oci://.*$
                type: string
              verify:
                description: Which signature the artifact must have.
                properties:
                  matchOIDCIdentity:
                    description: Who may have signed, in a check without keys.
                    items:
                      description: Regular expressions for the fields of a signer's
                        certificate.
                      properties:
                        issuer:
                          type: string
                        subject:
                          type: string
                      required:
                      - issuer
                      - subject
                      type: object
                    type: array
                  provider:
                    default: cosign
                    enum:
                    - cosign
                    - notation
                    type: string
                  secretRef:
                    description: The Secret whose `*.pub` keys hold the trusted public
                      keys.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  trustedRootSecretRef:
                    description: The Secret that holds Sigstore's `trusted_root.json`,
                      for a check without keys.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                required:
                - provider
                type: object
            required:
            - interval
            - url
            type: object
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
              observedLayerSelector:
                description: The `layerSelector` that the artifact was made with.
                properties:
                  mediaType:
                    description: The first layer of this type is taken. Defaults to
                      the first of all.
                    type: string
                  operation:
                    description: '`extract`, the default, applies the ignore rules.
                      `copy` publishes the layer as it is.'
                    enum:
                    - extract
                    - copy
                    type: string
                type: object
              url:
                description: Where to download whichever artifact is the latest.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
