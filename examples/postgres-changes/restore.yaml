# A copy of the database as it was at RESTORE_TO. It only reads the backups, and no Service of the original leads to it.
apiVersion: v1
kind: Service
metadata:
  name: postgres-restored
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/instance: shop
    app.kubernetes.io/component: postgres-restored
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres-restored
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: shop, app.kubernetes.io/component: postgres-restored}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres-restored
spec:
  serviceName: postgres-restored
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: shop
      app.kubernetes.io/component: postgres-restored
  template:
    metadata:
      labels: *labels
    spec:
      initContainers:
        - name: own-the-volume
          image: postgres:15.14
          command: [chown, "999:999", /data]
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - name: postgres
          image: postgres:15.14
          securityContext: {runAsUser: 999, runAsGroup: 999}
          env:
            - {name: RESTORE_TO, value: "2030-01-31T12:00:00"}   # in UTC
            - {name: PATH, value: "/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin"}
            - {name: PGDATA, value: /data/pg}
            - {name: PGHOST, value: 127.0.0.1}
          command:
            - sh
            - -ec
            - |
              if [ ! -e $PGDATA ]; then
                base=$(ls /backups/base | awk -v to="${RESTORE_TO%.*}" '$0 < to' | tail -1)
                [ -n "$base" ] || { echo "no backup ended before $RESTORE_TO"; exit 1; }
                rm -rf $PGDATA.new
                cp -a /backups/base/$base $PGDATA.new
                touch $PGDATA.new/recovery.signal
                sync
                mv $PGDATA.new $PGDATA
              fi
              # It stops with an error until the archive holds a commit after that moment.
              exec postgres -c listen_addresses='*' -c unix_socket_directories= -c restore_command='cp /backups/wal/%f %p' \
                -c recovery_target_time="$RESTORE_TO+00" -c recovery_target_action=promote
          readinessProbe:
            exec:
              command: [sh, -c, "psql -Atc 'select pg_is_in_recovery()' | grep -qx f"]
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: backups, mountPath: /backups, readOnly: true}
            - {name: startup, mountPath: /etc/postgresql/startup.conf, subPath: startup.conf}
      volumes:
        - {name: backups, persistentVolumeClaim: {claimName: postgres-backups, readOnly: true}}
        - {name: startup, configMap: {name: postgres-startup}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
