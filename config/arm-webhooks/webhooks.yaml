apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lockstep-arm
  annotations:
    cert-manager.io/inject-ca-from: lockstep-arm/lockstep-arm
webhooks:
  - name: resourcegroups.mutate.arm.lockstep.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    clientConfig:
      service:
        namespace: lockstep-arm
        name: lockstep-arm
        path: /mutate-resources-azure-com-v1api20200601-resourcegroup
    rules:
      - apiGroups: [resources.azure.com]
        apiVersions: [v1api20200601]
        resources: [resourcegroups]
        operations: [CREATE, UPDATE]
  - name: armresources.mutate.arm.lockstep.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    clientConfig:
      service:
        namespace: lockstep-arm
        name: lockstep-arm
        path: /mutate-arm-lockstep-dev-v1alpha1-armresource
    rules:
      - apiGroups: [arm.lockstep.dev]
        apiVersions: [v1alpha1]
        resources: [armresources]
        operations: [CREATE, UPDATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: lockstep-arm
  annotations:
    cert-manager.io/inject-ca-from: lockstep-arm/lockstep-arm
webhooks:
  - name: resourcegroups.validate.arm.lockstep.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    clientConfig:
      service:
        namespace: lockstep-arm
        name: lockstep-arm
        path: /validate-resources-azure-com-v1api20200601-resourcegroup
    rules:
      - apiGroups: [resources.azure.com]
        apiVersions: [v1api20200601]
        resources: [resourcegroups]
        operations: [CREATE, UPDATE]
  - name: armresources.validate.arm.lockstep.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    clientConfig:
      service:
        namespace: lockstep-arm
        name: lockstep-arm
        path: /validate-arm-lockstep-dev-v1alpha1-armresource
    rules:
      - apiGroups: [arm.lockstep.dev]
        apiVersions: [v1alpha1]
        resources: [armresources]
        operations: [CREATE, UPDATE]
