# What `lockstep install` applies. Set `images` to where you pushed the image that the Dockerfile builds.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - daemon.yaml
  - roles.yaml
