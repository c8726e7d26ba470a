apiVersion: lockstep.dev/v1alpha1
kind: BatchRollout
metadata:
  name: redis
spec:
  workloadRef: {kind: StatefulSet, name: redis}
  operationStrategy:
    batchCount: 3
