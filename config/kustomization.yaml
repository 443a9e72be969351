# The standalone installation. Apply crds/ first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - standalone
images:
  # Build the Dockerfile, push the image, and put its address in newName.
  - name: lockstep
    newName: lockstep
    newTag: 0.1.0
