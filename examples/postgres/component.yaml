apiVersion: lockstep.dev/v1alpha1
kind: ComponentVersion
metadata:
  name: postgres
spec:
  compatibilityRules:
    - compDefs: [postgres]
      releases: [postgres-15.13, postgres-15.14]
  releases:
    - name: postgres-15.13
      serviceVersion: "15.13"
      images: {postgres: "postgres:15.13", own-the-volumes: "postgres:15.13"}
    - name: postgres-15.14
      serviceVersion: "15.14"
      images: {postgres: "postgres:15.14", own-the-volumes: "postgres:15.14"}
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
    # Runs in each member, once that has the new file. A reload alone would pass over a bad value in silence.
    reconfigure:
      exec:
        command:
          - sh
          - -ec
          - |
            errors=$(psql -Atc "select concat_ws(': ', name, error) from pg_file_settings
              where error is not null and sourcefile like '%/settings.conf'")
            [ -z "$errors" ] || { echo "$errors"; exit 1; }
            psql -Atc 'select pg_reload_conf()'
    # Runs in the primary. It may be cut off at any line and run again.
    switchover:
      timeoutSeconds: 120
      exec:
        command:
          - sh
          - -ec
          - |
            export PGCONNECT_TIMEOUT=20
            ask() { until psql -h $1 -Atc "$2" 2>/dev/null; do sleep 0.1; done; }
            old=127.0.0.1 new=$KB_SWITCHOVER_CANDIDATE_NAME.postgres
            if [ "$(ask $old 'select pg_is_in_recovery()')" = f ]; then
              psql -h $new -Atc 'select status from pg_stat_wal_receiver' | grep -qx streaming
              psql -qc checkpoint
              # Its volume gives the role up first, so that no crash leaves two volumes that claim it.
              touch $PGDATA/standby.signal
              sync $PGDATA
              # A clean stop sends the whole log to the standbys. The container then starts the server again.
              server=$(head -1 $PGDATA/postmaster.pid)
              kill -INT $server
              while kill -0 $server 2>/dev/null; do sleep 0.1; done
            fi
            end=$(ask $old 'select pg_last_wal_replay_lsn()')
            has_it_all="select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) >= '$end'"
            if [ "$(ask $new "$has_it_all or not pg_is_in_recovery()")" != t ]; then
              echo "$new lacks the last writes, so $HOSTNAME stays the primary"
              psql -Atc 'select pg_promote()'
              exit 1
            fi
            psql -h $new -Atc 'select case when pg_is_in_recovery() then pg_promote() else true end' | grep -qx t
