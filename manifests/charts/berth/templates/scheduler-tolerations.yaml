{{- /*
The right to patch pods takes both the role and its binding. The binding is made after the policy that confines the right, and the
role is deleted before it. Helm would sort the binding ahead of the policy, but keeps the order within a List.
*/}}
{{- $labels := include "berth.labels" (dict "root" $ "component" "scheduler") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-tolerations
  labels:
    {{- $labels | nindent 4 }}
rules:
  # Add the toleration for a lifted taint.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: v1
kind: List
metadata: {name: berth-tolerations}
items:
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: berth-tolerations
    labels:
      {{- $labels | nindent 6 }}
  spec:
    matchConditions:
    - name: from-the-scheduler
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:berth-scheduler" .Release.Namespace) | quote }}
    {{- .Files.Get "files/toleration-policy.yaml" | fromYaml | toYaml | nindent 4 }}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: berth-tolerations
    labels:
      {{- $labels | nindent 6 }}
  spec: {policyName: berth-tolerations, validationActions: [Deny]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: berth-tolerations
    annotations: {argocd.argoproj.io/sync-wave: "1"}
    labels:
      {{- $labels | nindent 6 }}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-tolerations}
  subjects:
    - {kind: ServiceAccount, name: berth-scheduler, namespace: {{ .Release.Namespace | quote }}}
