apiVersion: lockstep.dev/v1alpha1
kind: ComponentVersion
metadata:
  name: redis
spec:
  compatibilityRules:
    - compDefs: [redis]
      releases: [redis-7.2, redis-7.4]
  releases:
    - name: redis-7.2
      serviceVersion: "7.2"
      images: {redis: "redis:7.2", switchover: "redis:7.2"}
    - name: redis-7.4
      serviceVersion: "7.4"
      images: {redis: "redis:7.4", switchover: "redis:7.4"}
---
apiVersion: lockstep.dev/v1alpha1
kind: ComponentDefinition
metadata:
  name: redis
spec:
  roles:
    - {name: primary, updatePriority: 2}
    - {name: secondary, updatePriority: 1}
  lifecycleActions:
    roleProbe:
      periodSeconds: 5
      timeoutSeconds: 10
      exec:
        command:
          - sh
          - -c
          - case $(redis-cli role) in master*) echo primary ;; slave*) echo secondary ;; *) exit 1 ;; esac
    # Runs in the primary. FAILOVER pauses writes until the candidate has them all.
    switchover:
      exec:
        command:
          - sh
          - -ec
          - |
            new=$KB_SWITCHOVER_CANDIDATE_NAME.redis
            # Its volume gives the role up first, so that no crash leaves two volumes that claim it.
            echo "replicaof $new 6379" >>/data/role.conf
            sync /data/role.conf
            redis-cli failover to $new 6379 timeout 10000
            until redis-cli info replication | grep -q no-failover; do sleep 0.1; done
            redis-cli -e config rewrite
            redis-cli -h $new role | grep -qx master
            redis-cli -e -h $new config rewrite
            for pod in $(echo $KB_CLUSTER_COMPONENT_POD_NAME_LIST | tr , ' '); do
              [ $pod.redis = $new ] ||
                printf 'replicaof %s 6379\nconfig rewrite\n' $new | timeout 5 redis-cli -h $pod.redis || true
            done
    # Runs in the added pod, and ends once it has a full copy.
    memberJoin:
      timeoutSeconds: 600
      exec:
        command:
          - sh
          - -c
          - until redis-cli info replication | grep -q master_link_status:up; do sleep 1; done
