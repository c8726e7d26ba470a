# One GitSync for each Secret that names a cluster. Staging gets each commit first.
apiVersion: lockstep.dev/v1alpha1
kind: GitSyncSet
metadata:
  name: shop
spec:
  generators:
    - clusters: {}
  template:
    metadata:
      name: "shop-{{ .name }}"
      labels:
        env: "{{ .metadata.labels.env }}"
    spec:
      repo: https://git.example.com/fleet.git
      path: shop
      cluster:
        secretRef:
          name: "{{ .secretName }}"
  stages:
    - name: staging
      selector:
        matchLabels: {env: staging}
      soakSeconds: 2
    - name: production
      selector:
        matchLabels: {env: production}
      operationStrategy:
        batchCount: 2
