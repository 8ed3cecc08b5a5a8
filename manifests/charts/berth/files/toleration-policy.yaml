# The spec of the policy that confines the scheduler's right to patch pods, less the condition that names its account.
# It spells out the server's defaults, or Argo CD would see a difference.
failurePolicy: Fail
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {}
  objectSelector: {}
  resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: "*"}
variables:
- {name: before, expression: dyn(oldObject)}
- {name: after, expression: dyn(object)}
validations:
# Labels and annotations are not compared. A mutating webhook may stamp them, and any scheduler can write them through pods/status.
- message: Berth may change nothing in a pod but its tolerations.
  reason: Forbidden
  expression: >-
    variables.after.spec.all(k, k == "tolerations" || k in variables.before.spec && variables.after.spec[k] == variables.before.spec[k]) &&
    variables.before.spec.all(k, k in variables.after.spec) &&
    ["finalizers", "ownerReferences"].all(k, variables.after.metadata[?k] == variables.before.metadata[?k])
- message: Berth may add only the toleration for one NoSchedule taint, to a pod that has a node.
  reason: Forbidden
  expression: >-
    object.spec.?tolerations.orValue([]).all(t, t in oldObject.spec.?tolerations.orValue([]) ||
    has(oldObject.spec.nodeName) && t.?operator.orValue("") == "Equal" && t.?effect.orValue("") == "NoSchedule")
