{{- /*
Outside kube-system, a service account's requests queue with every workload's. These give Berth's the priority levels
and precedences that the API server's own schemas give to kube-scheduler and kube-controller-manager.
*/ -}}
{{- if dig "flowSchemas" "install" true .Values.AsMap }}
{{- $components := list "scheduler" }}
{{- if .Values.controller.enabled }}{{ $components = append $components "controller" }}{{ end }}
{{- range $components }}
{{- $labels := include "berth.labels" (dict "root" $ "component" .) }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-{{ . }}-leader-election
  labels:
    {{- $labels | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [{{ $.Release.Namespace | quote }}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-{{ . }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}
{{- end }}
