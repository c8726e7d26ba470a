# Commit this beside the files of ../redis, in the same commit as a new service-version in redis.yaml.
# The request is in wave -1, so the upgrade starts only once the backup has succeeded.
apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata:
  name: backup
spec:
  podInfoExtractors:
    - name: source
      podSelector: {availability: Available}
      env:
        - name: REDIS_HOST
          valueFrom: {fieldPath: {fieldPath: .status.podIP}}
        - name: REDIS_IMAGE
          valueFrom: {fieldPath: {fieldPath: ".spec.containers[0].image"}}
      # A real backup goes to another disk. This one stays on the pod's own volume.
      volumeMounts:
        - {name: data, mountPath: /data}
  actions:
    - name: dump
      workload:
        type: Job
        podInfoExtractorName: source
        backoffLimit: 1
        podSpec:
          containers:
            - name: dump
              image: redis:7.2
              command:
                - sh
                - -ec
                - |
                  redis-cli -h $REDIS_HOST --rdb /data/$KB_OPS_NAME.rdb
                  echo "backed up $REDIS_IMAGE"
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsRequest
metadata:
  name: before-7.4
  annotations:
    lockstep.dev/sync-wave: "-1"
spec:
  clusterName: shop
  timeoutSeconds: 600
  custom:
    opsDefinitionName: backup
    components:
      - componentName: redis
