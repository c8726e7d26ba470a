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
  actions:
    - name: load
      exec:
        command:
          - sh
          - -ec
          - |
            set -- $(redis-cli role)
            [ $1 = master ] && primary=localhost || primary=$2
            seq $orders | sed 's/.*/SET order:& paid/' | redis-cli -h $primary >/dev/null
            echo "$(redis-cli -h $primary dbsize) keys"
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
