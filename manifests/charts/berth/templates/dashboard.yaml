{{- $values := .Values.grafanaDashboard | default dict }}
{{- if $values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (deepCopy ($values.labels | default dict)) (dict "grafana_dashboard" "1") (include "berth.labels" (dict "root" $ "component" "scheduler") | fromYaml) | toYaml | nindent 4 }}
data:
  berth.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
