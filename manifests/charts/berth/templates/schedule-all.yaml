{{- if .Values.scheduleAllNamespaces }}
{{- if not (or (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy")) }}
{{- fail "scheduleAllNamespaces needs MutatingAdmissionPolicy v1, which came with Kubernetes 1.36. On an older cluster, set schedulerName: berth in your workloads, or run Berth as the only scheduler" }}
{{- end }}
{{- $names := list }}
{{- range (include "berth.schedulerConfig" $ | fromYaml).profiles }}{{ $names = append $names (.schedulerName | default "berth") }}{{ end }}
{{- if and $names (not (has "berth" $names)) }}
{{- fail "scheduleAllNamespaces sends every new pod to the profile berth, which scheduler.config.profiles lacks: they would all stay Pending" }}
{{- end }}
{{- $labels := include "berth.labels" (dict "root" $ "component" "scheduler") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: berth-schedule-all
  labels:
    {{- $labels | nindent 4 }}
spec:
  {{- .Files.Get "files/schedule-all.yaml" | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: berth-schedule-all
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: berth-schedule-all
  matchResources:
    namespaceSelector:
      matchExpressions:
        # What the cluster needs in order to start Berth must not wait for Berth.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}}
        - {key: berth.dev/schedule, operator: NotIn, values: ["false"]}
{{- end }}
