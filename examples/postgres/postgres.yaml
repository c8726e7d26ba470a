# Streaming replication with one primary.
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
        - name: own-the-volume
          image: postgres:15
          command: [chown, "999:999", /data]
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
      containers:
        - name: postgres
          image: postgres:15
          securityContext: {runAsUser: 999, runAsGroup: 999}
          env:
            - {name: PATH, value: "/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin"}
            - {name: PGDATA, value: /data/pg}
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGCONNECT_TIMEOUT, value: "2"}
          command:
            - sh
            - -ec
            - |
              # A volume with data knows its role. With none, a member copies the primary. Silence proves nothing, so
              # postgres-0 starts a new database only when the others say that they are new too, by answering on port 5433.
              if [ ! -e $PGDATA ]; then
                founders="postgres-0 postgres-1 postgres-2" new=$PGDATA.new primary=
                trap exit TERM
                rm -rf $new
                initdb -D $new --auth trust --no-locale
                printf 'host %s all all trust\n' all replication >>$new/pg_hba.conf
                pg_ctl -D $new -o "-p 5433 -c listen_addresses=* -c unix_socket_directories=" start
                leads() { [ "$(psql -h $1 -p $2 -Atc 'select pg_is_in_recovery()' 2>/dev/null)" = f ]; }
                while :; do
                  all_are_new=yes
                  for peer in $founders; do
                    if leads $peer.postgres 5432; then primary=$peer.postgres; fi
                    [ $peer = $HOSTNAME ] || leads $peer.postgres 5433 || all_are_new=
                  done
                  if [ -z "$primary" ] && leads postgres-primary 5432; then primary=postgres-primary; fi
                  if [ -n "$primary" ] || [ "$HOSTNAME $all_are_new" = "postgres-0 yes" ]; then break; fi
                  echo "waiting for a primary, or for each of $founders to say that it is new"
                  sleep 1
                done
                pg_ctl -D $new stop
                if [ -n "$primary" ]; then
                  rm -rf $new
                  pg_basebackup -D $new -h $primary --write-recovery-conf --checkpoint fast
                fi
                mv $new $PGDATA
              fi
              trap 'pg_ctl stop -m fast; exit' TERM
              # A switchover stops the server, which then comes back as a standby.
              while :; do
                postgres -c listen_addresses='*' -c unix_socket_directories= -c wal_keep_size=256MB \
                  -c wal_retrieve_retry_interval=1s &
                wait $!
              done
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - psql -Atc 'select not pg_is_in_recovery() or exists (select from pg_stat_wal_receiver)' | grep -qx t
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts: *mounts
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
---
apiVersion: lockstep.dev/v1alpha1
kind: ComponentDefinition
metadata:
  name: postgres
spec:
  roles:
    - {name: primary, updatePriority: 2}
    - {name: standby, updatePriority: 1}
  lifecycleActions:
    roleProbe:
      periodSeconds: 5
      timeoutSeconds: 10
      exec:
        command: [psql, -Atc, "select case when pg_is_in_recovery() then 'standby' else 'primary' end"]
    # Runs in the primary. A clean stop sends all of its log to the standbys, so the candidate lacks nothing.
    switchover:
      timeoutSeconds: 120
      exec:
        command:
          - sh
          - -ec
          - |
            # Giving up on a slow connection after the stop would leave no primary.
            export PGCONNECT_TIMEOUT=20
            new=$KB_SWITCHOVER_CANDIDATE_NAME.postgres
            follow="alter system set primary_conninfo = 'host=$new user=postgres connect_timeout=2'"
            psql -h $new -Atc 'select status from pg_stat_wal_receiver' | grep -qx streaming
            psql -qc "$follow" -c checkpoint
            touch $PGDATA/standby.signal
            # pg_ctl would wait for the server to stay down, and the container starts it again at once.
            server=$(head -1 $PGDATA/postmaster.pid)
            kill -INT $server
            while kill -0 $server 2>/dev/null; do sleep 0.1; done
            psql -h $new -Atc 'select pg_promote()' | grep -qx t
            for pod in $(echo $KB_CLUSTER_COMPONENT_POD_NAME_LIST | tr , ' '); do
              [ $pod = $HOSTNAME ] || [ $pod.postgres = $new ] ||
                PGCONNECT_TIMEOUT=5 psql -h $pod.postgres -Atqc "$follow" -c 'select pg_reload_conf()' || true
            done
