# The command line writes who asks for an intervention. This makes sure that it is who the API server says.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lockstep-interventions}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [lockstep.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [gitsyncs, gitsyncs/status, gitsyncsets, gitsyncsets/status]
  variables:
    - {name: requests, expression: "object.?status.?requests.orValue({})"}
    - {name: requestsBefore, expression: "oldObject == null ? {} : oldObject.?status.?requests.orValue({})"}
    - {name: start, expression: "object.metadata.?annotations[?'lockstep.dev/start'].orValue('')"}
    - name: startBefore
      expression: "oldObject == null ? '' : oldObject.metadata.?annotations[?'lockstep.dev/start'].orValue('')"
  validations:
    - message: an intervention must be in the name of the user who asks for it
      expression: >-
        variables.requests.all(id, variables.requests[id].intervention.by == request.userInfo.username
        || (id in variables.requestsBefore && variables.requestsBefore[id] == variables.requests[id]))
    # CEL reads no JSON, so this takes the annotation only as `sync --from` writes it.
    - message: lockstep.dev/start must be in the name of the user who sets it; use `lockstep sync --from`
      expression: >-
        variables.start in ['', variables.startBefore] || variables.start.startsWith(
        variables.start.find('^[{]"intervention":[{]"action":"start","at":"[0-9TZ:.-]*","by":')
        + strings.quote(request.userInfo.username))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lockstep-interventions}
spec:
  policyName: lockstep-interventions
  validationActions: [Deny]
