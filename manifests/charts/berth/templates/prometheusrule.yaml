{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $disabled := $values.disabledAlerts | default list }}
{{- if not (dig "enabled" true (.Values.guard | default dict)) }}{{ $disabled = append $disabled "BerthGuestsUncapped" }}{{ end }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $controlled := and .Values.controller.enabled (gt (int .Values.controller.replicas) 0) }}
{{- $names := list }}
{{- $kept := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- $scraped := or $controlled (not (contains `job="berth-controller"` .expr)) }}
{{- if and $scraped (not (has .alert $disabled)) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- range $disabled }}
{{- if not (has . $names) }}
{{- fail (printf "prometheusRule.disabledAlerts: %q is not one of %s" . (join ", " $names)) }}
{{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (deepCopy ($values.labels | default dict)) (include "berth.labels" (dict "root" $ "component" "scheduler") | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    {{- list (set $group "rules" $kept) | toYaml | nindent 4 }}
{{- end }}
