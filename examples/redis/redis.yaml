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
              # A pod asks its peers who the primary is. With no peer to ask, it is redis-0.
              me=$HOSTNAME.redis primary=redis-0.redis
              for peer in redis-0 redis-1 redis-2; do
                [ $peer != $HOSTNAME ] || continue
                set -- $(timeout 10 redis-cli -h $peer.redis role 2>/dev/null)
                case $1 in
                  master) primary=$peer.redis; break ;;
                  slave) primary=$2 ;;
                esac
              done
              [ $primary = $me ] || follow="--replicaof $primary 6379"
              exec redis-server --dir /data --appendonly yes --protected-mode no \
                --repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --repl-timeout 3 \
                --replica-announce-ip $me $follow
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli info replication | grep -qE 'role:master|master_link_status:up'"]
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
