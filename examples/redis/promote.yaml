apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata:
  name: promote
spec:
  preConditions:
    - rule:
        expression: '{{ eq .component.status.phase "Running" }}'
        message: every pod must be ready
  parametersSchema:
    openAPIV3Schema:
      type: object
      required: [candidate]
      properties:
        candidate: {type: string, pattern: "^redis-[0-9]+$"}
  actions:
    - name: failover
      exec:
        command:
          - sh
          - -ec
          - |
            new=$candidate.redis
            set -- $(redis-cli -h $new role)
            [ $1 = slave ] || exit 0
            redis-cli -e -h $2 failover to $new 6379 timeout 10000
            until redis-cli -h $2 info replication | grep -q no-failover; do sleep 0.1; done
            redis-cli -h $new role | grep -qx master
            for i in $(seq 0 $((KB_COMP_REPLICAS - 1))); do
              [ redis-$i = $candidate ] || redis-cli -e -h redis-$i.redis replicaof $new 6379
            done
