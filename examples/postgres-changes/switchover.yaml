apiVersion: lockstep.dev/v1alpha1
kind: OpsRequest
metadata:
  name: postgres-switchover-1
spec:
  clusterName: shop
  type: Switchover
  switchover:
    - {componentName: postgres, candidateName: postgres-2}
