# For people: `status`, `log`, `show` and `ui`. Whoever has Kubernetes' own view role has this too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [lockstep.dev], resources: ["*"], verbs: [get, list, watch]}
---
# For people: also `approve`, `retry`, `skip`, `cancel`, `expedite`, `suspend` and `resume`. It cannot change a GitSync's policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-approver
rules:
  - {apiGroups: [lockstep.dev], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [lockstep.dev], resources: [gitsyncs/status, gitsyncsets/status], verbs: [patch]}
---
# For the ServiceAccount that a GitSync acts as: Kubernetes' own edit role, and what operations, batches and modules need.
# It cannot write GitSyncs or the ledger, so a commit cannot change the policy that judges it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-tenant
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
    - matchLabels: {lockstep.dev/aggregate-to-tenant: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-aggregate-to-tenant
  labels: {lockstep.dev/aggregate-to-tenant: "true"}
rules:
  - apiGroups: [lockstep.dev]
    resources: [opsdefinitions, opsrequests, opsschedules, batchrollouts, componentdefinitions, componentversions, moduledeployments, modulereplicasets, modules]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [lockstep.dev]
    resources: [moduledeployments/status, modulereplicasets/status, modules/status]
    verbs: [patch]
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
---
# A namespace's admins own its GitSyncs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-aggregate-to-admin
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules:
  - {apiGroups: [lockstep.dev], resources: [gitsyncs, gitsyncsets], verbs: [create, update, patch, delete]}
  - {apiGroups: [lockstep.dev], resources: [gitsyncs/status, gitsyncsets/status], verbs: [patch]}
