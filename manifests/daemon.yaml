apiVersion: v1
kind: Namespace
metadata:
  name: lockstep
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lockstep, namespace: lockstep}
---
# A GitSync in the daemon's namespace acts with these rights, and may have to apply anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "lockstep:lockstep"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: lockstep, namespace: lockstep}]
---
# The command line tells from a Lease whether a daemon is there to answer.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lockstep-presence, namespace: lockstep}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lockstep-presence, namespace: lockstep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lockstep-presence}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lockstep, namespace: lockstep}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lockstep}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: lockstep
      # A Service named lockstep would otherwise fill the environment with LOCKSTEP_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: lockstep}
      containers:
        - name: lockstep
          image: lockstep:0.2.0
          command: [lockstep]
          args: [run, --listen=0.0.0.0:8080, --log-format=json, --cache-dir=/tmp/clones, --dashboard=0.0.0.0:8443, --dashboard-secret=lockstep-dashboard]
          ports: [{name: http, containerPort: 8080}, {name: dashboard, containerPort: 8443}]
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: lockstep, namespace: lockstep}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep}
---
# Of the port http, with metrics and webhooks, an Ingress should expose only /webhook.
apiVersion: v1
kind: Service
metadata: {name: lockstep, namespace: lockstep}
spec:
  selector: {app.kubernetes.io/name: lockstep}
  ports: [{name: http, port: 8080}, {name: dashboard, port: 8443, appProtocol: https}]
