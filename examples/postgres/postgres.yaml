# A primary and two streaming standbys. The primary archives its log to the claim in backup.yaml.
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: shop
    app.kubernetes.io/component: postgres
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres-primary
spec:
  selector:
    app.kubernetes.io/instance: shop
    app.kubernetes.io/component: postgres
    kubeblocks.io/role: primary
  ports:
    - {name: postgres, port: 5432}
---
# It asks for no password, so only pods of its own namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: shop, app.kubernetes.io/component: postgres}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
  annotations:
    lockstep.dev/component-definition: postgres
    lockstep.dev/service-version: "15.13"
    lockstep.dev/restart-on-change: reload
spec:
  serviceName: postgres
  replicas: 3
  # After a full stop the primary may be any member, so none can wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: shop
      app.kubernetes.io/component: postgres
  template:
    metadata:
      labels: *labels
    spec:
      initContainers:
        - name: own-the-volumes
          image: postgres:15.13
          command: [chown, "999:999", /data, /backups]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: backups, mountPath: /backups}
      containers:
        - name: postgres
          image: postgres:15.13
          securityContext: {runAsUser: 999, runAsGroup: 999}
          env:
            - {name: PATH, value: "/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin"}
            - {name: PGDATA, value: /data/pg}
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGCONNECT_TIMEOUT, value: "2"}
            # Whichever of these is the primary. The Service finds one that is no founder.
            - name: PRIMARY
              value: >-
                host=postgres-0.postgres,postgres-1.postgres,postgres-2.postgres,postgres-primary
                user=postgres target_session_attrs=primary connect_timeout=2
          command:
            - sh
            - -ec
            - |
              # A volume with data knows its role. With none, a member copies the primary. Silence proves nothing, so
              # postgres-0 starts a new database only when the others say that they are new too, by answering on port 5433.
              founders="postgres-0 postgres-1 postgres-2" new=$PGDATA.new
              answers() { psql "$@" -c '' 2>/dev/null; }
              trap exit TERM
              if [ ! -e $PGDATA ] && ! answers "$PRIMARY"; then
                rm -rf $new
                initdb -D $new --auth trust --no-locale --data-checksums
                printf 'host %s all all trust\n' all replication >>$new/pg_hba.conf
                printf "include_if_exists '/etc/postgresql/%s.conf'\n" startup settings/settings >>$new/postgresql.conf
                pg_ctl -D $new -o "-p 5433 -c listen_addresses=* -c unix_socket_directories=" start
                until answers "$PRIMARY"; do
                  founds=$HOSTNAME
                  for peer in $founders; do answers -h $peer.postgres -p 5433 || founds=; done
                  [ "$founds" != postgres-0 ] || break
                  echo "waiting for a primary, or for each of $founders to say that it is new"
                  founds= && sleep 1
                done
                pg_ctl -D $new stop
                [ "$founds" != postgres-0 ] || mv $new $PGDATA
              fi
              if [ ! -e $PGDATA ]; then
                rm -rf $new
                pg_basebackup -D $new -d "$PRIMARY" --checkpoint fast
                touch $new/standby.signal
                sync $new
                mv $new $PGDATA
              fi
              mkdir -p /backups/wal
              trap 'pg_ctl stop -m fast; exit' TERM
              # A switchover stops the server, which then comes back as a standby.
              while :; do
                postgres -c listen_addresses='*' -c unix_socket_directories= -c primary_conninfo="$PRIMARY" \
                  -c wal_retrieve_retry_interval=1s -c wal_keep_size=256MB -c restore_command='cp /backups/wal/%f %p' \
                  -c archive_mode=on -c archive_command='to=/backups/wal/%f; if [ -e $to ]; then cmp %p $to;
                    else cp %p $to.new && sync $to.new && mv $to.new $to; fi' &
                wait $!
              done
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  psql -Atc "select not pg_is_in_recovery() or exists
                  (select from pg_stat_wal_receiver where status = 'streaming')" | grep -qx t
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: backups, mountPath: /backups}
            # A running pod sees a whole volume change, so this one is reloaded.
            - {name: settings, mountPath: /etc/postgresql/settings}
            # It never sees a subPath change, so this one restarts it.
            - {name: startup, mountPath: /etc/postgresql/startup.conf, subPath: startup.conf}
      volumes:
        - {name: backups, persistentVolumeClaim: {claimName: postgres-backups}}
        - {name: settings, configMap: {name: postgres-settings}}
        - {name: startup, configMap: {name: postgres-startup}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
