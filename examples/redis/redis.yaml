apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: shop
    app.kubernetes.io/component: redis
  ports:
    - name: redis
      port: 6379
---
# It asks for no password, so only pods of its own namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: shop, app.kubernetes.io/component: redis}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  annotations:
    lockstep.dev/component-definition: redis
    lockstep.dev/service-version: "7.2"
spec:
  serviceName: redis
  replicas: 3
  # After a full stop the primary may be any member, so none can wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: shop
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: redis
          image: redis:7.2
          command:
            - sh
            - -c
            - |
              # Silence proves nothing, so a member keeps its role on its volume, and leads only on evidence.
              # An empty role.conf knows nothing. Any other without `replicaof` is the primary's.
              founders="redis-0 redis-1 redis-2" me=$HOSTNAME.redis conf=/data/role.conf
              trap exit TERM
              touch $conf
              known=$(sed -n 's/^replicaof \([^ ]*\).*/\1/p' $conf | tail -1)
              [ -n "$known" ] || [ ! -s $conf ] || known=$me
              ask() { timeout 10 redis-cli -h $peer.redis $1 2>/dev/null; }
              while :; do
                primary=$known all_are_new=yes
                for peer in $founders; do
                  [ $peer != $HOSTNAME ] || continue
                  set -- $(ask role)
                  if [ "$1" = master ]; then primary=$peer.redis; break; fi
                  if [ "$1 $2" != "slave $me" ]; then
                    all_are_new=
                    [ "$4" != connected ] || primary=${primary:-$2}
                  else
                    keys=$(ask dbsize)
                    [ "$keys" = 0 ] || all_are_new=
                    # If the two follow each other, this one stopped in the middle of a switchover.
                    case $peer.redis,$keys in "$known",[1-9]*) primary=$me ;; esac
                  fi
                done
                if [ -n "$primary" ] || [ $HOSTNAME != redis-0 ]; then break; fi
                if [ $all_are_new ]; then primary=$me; break; fi
                echo "waiting for a primary, or for each of $founders to say that it is new"
                sleep 1
              done
              case $primary in
                $me) echo "# primary" >$conf.new; mv $conf.new $conf ;;
                "") follow="--replicaof redis-0.redis 6379" ;;
                *) echo "replicaof $primary 6379" >$conf.new; mv $conf.new $conf ;;
              esac
              exec redis-server $conf --dir /data --appendonly yes --protected-mode no \
                --repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --repl-timeout 3 \
                --replica-announce-ip $me $follow
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - |
                  case $(redis-cli info replication) in
                    *role:master*) ;;
                    # A new member, or a primary that stepped down by hand, has yet to note whom it follows.
                    *master_link_status:up*) grep -q ^replicaof /data/role.conf || redis-cli -e config rewrite ;;
                    *) exit 1 ;;
                  esac
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Mi
