# The spec of the policy that confines the scheduler's right to patch pods, less the condition that names its account.
failurePolicy: Fail
matchConstraints:
  resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
variables:
- {name: before, expression: dyn(oldObject)}
- {name: after, expression: dyn(object)}
- name: lifted
  expression: oldObject.metadata.?annotations[?"berth.dev/lifted-taints"].orValue("").split(",")
validations:
- message: Berth may change nothing in a pod but its tolerations.
  reason: Forbidden
  expression: >-
    variables.after.spec.all(k, k == "tolerations" || k in variables.before.spec && variables.after.spec[k] == variables.before.spec[k]) &&
    variables.before.spec.all(k, k in variables.after.spec) &&
    ["labels", "annotations", "finalizers", "ownerReferences"].all(k, variables.after.metadata[?k] == variables.before.metadata[?k])
- message: Berth may add only the toleration for a taint that it lifted when it bound the pod.
  reason: Forbidden
  expression: >-
    object.spec.?tolerations.orValue([]).all(t, t in oldObject.spec.?tolerations.orValue([]) ||
    has(oldObject.spec.nodeName) && t.?operator.orValue("") == "Equal" && t.?effect.orValue("") == "NoSchedule" &&
    t.key + (t.?value.orValue("") == "" ? "" : "=" + t.value) + ":NoSchedule" in variables.lifted)
