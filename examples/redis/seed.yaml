apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata:
  name: seed
spec:
  parametersSchema:
    openAPIV3Schema:
      type: object
      properties:
        orders: {type: integer, default: 1000}
  podInfoExtractors:
    - name: primary
      podSelector: {role: primary}
  actions:
    - name: load
      exec:
        podInfoExtractorName: primary
        command:
          - sh
          - -ec
          - |
            seq $orders | sed 's/.*/SET order:& paid/' | redis-cli >/dev/null
            echo "$(redis-cli dbsize) keys"
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsRequest
metadata:
  name: seed-orders
spec:
  clusterName: shop
  custom:
    opsDefinitionName: seed
    components:
      - componentName: redis
