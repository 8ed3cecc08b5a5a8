{{- if .Values.controller.enabled }}
{{- $labels := include "berth.labels" (dict "root" $ "component" "controller") }}
{{- $rebalance := (.Values.controller.rebalance | default dict).enabled }}
{{- $policies := "[validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies, mutatingadmissionpolicybindings]" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controller
  labels:
    {{- $labels | nindent 4 }}
rules:
  # Report each pool's status. Probing a policy is a dry run of the same write.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [dedicatedpools]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [dedicatedpools/status]
    verbs: [patch]
  # Hold enforcement back while its taint would shut a DaemonSet out.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # Tell whether the policies are up to date, whoever applies them.
  - apiGroups: [admissionregistration.k8s.io]
    resources: {{ $policies }}
    verbs: [list, watch]
  {{- if .Values.controller.manageTaints }}
  # controller.manageTaints
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  {{- if .Values.controller.managePolicies }}
  # controller.managePolicies. A policy can change or refuse any object, so this amounts to cluster-admin.
  - apiGroups: [admissionregistration.k8s.io]
    resources: {{ $policies }}
    verbs: [create, patch, delete]
  # This role owns the namespace opt-in policy, which then goes with the release.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [berth-controller]
    verbs: [get]
  {{- end }}
  {{- if $rebalance }}
  # controller.rebalance: move pods, after a dry run of each replacement. With these rights one can run any pod.
  - apiGroups: [""]
    resources: [pods, pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- .Files.Get "files/rebalance-rules.yaml" | trim | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-controller
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # Leader election, which announces a new leader with an event. RBAC can't limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-controller]
    verbs: [get, update]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- if $rebalance }}
  # controller.rebalance: keep the journal of moves, and read the scheduler's config.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-rebalance]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-scheduler]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
