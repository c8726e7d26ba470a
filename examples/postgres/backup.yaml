# Base backups and the archived log. Every member mounts it, so it needs a StorageClass that can share a volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: postgres-backups
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsDefinition
metadata:
  name: postgres-backup
spec:
  podInfoExtractors:
    - name: primary
      podSelector: {role: primary, availability: Available}
      env:
        - {name: PGHOST, valueFrom: {fieldPath: {fieldPath: .status.podIP}}}
  actions:
    - name: copy
      workload:
        type: Job
        podInfoExtractorName: primary
        podSpec:
          securityContext: {runAsUser: 999, runAsGroup: 999}
          containers:
            - name: copy
              image: postgres:15.14
              env:
                - {name: PATH, value: "/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin"}
              command:
                - sh
                - -ec
                - |
                  mkdir -p /backups/base && cd /backups/base
                  rm -rf ../unfinished
                  pg_basebackup -D ../unfinished --checkpoint fast --wal-method fetch
                  # It is named after its end, which is the first moment that it can restore.
                  name=$(date -u +%Y-%m-%dT%H:%M:%S)
                  mv ../unfinished $name
                  ls -r | tail -n +8 | xargs -r rm -r
                  oldest=$(ls | head -1)
                  pg_archivecleanup /backups/wal $(sed -n 's/^START WAL.*file \(.*\))/\1/p' $oldest/backup_label)
                  echo "made $name; a restore reaches back to $oldest"
              volumeMounts: [{name: backups, mountPath: /backups}]
          volumes: [{name: backups, persistentVolumeClaim: {claimName: postgres-backups}}]
---
apiVersion: lockstep.dev/v1alpha1
kind: OpsSchedule
metadata:
  name: postgres-nightly
spec:
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  request:
    clusterName: shop
    timeoutSeconds: 7200
    custom:
      opsDefinitionName: postgres-backup
      components: [{componentName: postgres}]
---
apiVersion: lockstep.dev/v1alpha1
kind: BatchRollout
metadata:
  name: postgres
spec:
  workloadRef: {kind: StatefulSet, name: postgres}
  operationStrategy: {batchCount: 100}   # one member at a time
  beforeRollout: {opsDefinitionName: postgres-backup, unlessWithinSeconds: 3600}
