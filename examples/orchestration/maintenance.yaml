# One operation with all three operators, for the Redis in ../redis. Commit it beside those files.
apiVersion: v1
kind: ConfigMap
metadata:
  name: maintenance
data:
  owner: shop
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata:
  name: maintenance
spec:
  parametersSchema:
    openAPIV3Schema:
      type: object
      required: [ticket]
      properties:
        ticket: {type: string}
  podInfoExtractors:
    - name: every-pod
      podSelector: {multiPodSelectionPolicy: All}
    - name: one-pod
      podSelector: {availability: Available}
      env:
        - name: REDIS_HOST
          valueFrom: {fieldPath: {fieldPath: .status.podIP}}
  actions:
    - name: save
      exec:
        podInfoExtractorName: every-pod
        command: [redis-cli, -e, save]
    # This Redis has no search module, so the action fails. The next one runs all the same.
    - name: drop-index
      failurePolicy: Ignore
      exec:
        command: [redis-cli, -e, ft.dropindex, orders]
    - name: count
      workload:
        type: Job
        podInfoExtractorName: one-pod
        podSpec:
          containers:
            - name: count
              image: redis:7.4
              command:
                - sh
                - -ec
                - |
                  keys=$(redis-cli -e -h $REDIS_HOST dbsize)
                  sh /scripts/patch-extras-status.sh "[{\"keys\": \"$keys\"}]"
    - name: note
      resourceModifier:
        resource: {kind: ConfigMap, name: maintenance}
        jsonPatches:
          - {op: add, path: /data/lastTicket, value: $(ticket)}
        completionProbe:
          initialDelaySeconds: 0
          matchExpressions:
            success: '{{ ne .data.lastTicket "" }}'
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsRequest
metadata:
  name: maintenance-1
spec:
  clusterName: shop
  custom:
    opsDefinitionName: maintenance
    components:
      - componentName: redis
        parameters:
          - {name: ticket, value: OPS-1}
