{{- if .Values.controller.enabled }}
{{- $self := dict "root" $ "component" "controller" }}
{{- $labels := include "berth.labels" $self -}}
apiVersion: v1
kind: Service
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "berth.selectorLabels" $self | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (deepCopy (.Values.serviceMonitor.labels | default dict)) (fromYaml $labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $self | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- end }}
