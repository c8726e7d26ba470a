# The command line writes who asks for an intervention. This makes sure that it is who the API server says.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lockstep-interventions}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [lockstep.dev], apiVersions: ["*"], operations: [UPDATE], resources: [gitsyncs/status]}
  matchConditions:
    - {name: has-requests, expression: has(object.status) && has(object.status.requests)}
  variables:
    - {name: before, expression: "oldObject.?status.?requests.orValue({})"}
  validations:
    - message: an intervention must be in the name of the user who asks for it
      expression: >-
        object.status.requests.all(id, object.status.requests[id].intervention.by == request.userInfo.username
        || (id in variables.before && variables.before[id] == object.status.requests[id]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lockstep-interventions}
spec:
  policyName: lockstep-interventions
  validationActions: [Deny]
