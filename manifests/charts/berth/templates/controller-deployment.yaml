{{- if .Values.controller.enabled }}
{{- $self := dict "root" $ "component" "controller" }}
{{- $values := .Values.controller }}
{{- $rebalance := $values.rebalance | default dict }}
{{- $nodeLabels := include "berth.controlPlaneLabels" $ | fromJsonArray -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" $self | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" $self | nindent 8 }}
    spec:
      serviceAccountName: berth-controller
      {{- include "berth.podSpec" $ | nindent 6 }}
      affinity:
        {{- include "berth.affinity" $self | nindent 8 }}
      containers:
        - name: controller
          {{- include "berth.container" $ | nindent 10 }}
          command: [/berth-controller]
          args:
            - --leader-elect
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8080
            - {{ append ($values.exemptNamespaces | default list) .Release.Namespace | uniq | join "," | printf "--exempt-namespaces=%s" | quote }}
            {{- with $nodeLabels }}
            - {{ join "," . | printf "--control-plane-labels=%s" | quote }}
            {{- end }}
            {{- if $values.managePolicies }}
            - --owner-cluster-role=berth-controller
            {{- end }}
            {{- if $rebalance.enabled }}
            - --rebalance-interval={{ $rebalance.interval | default "5m" }}
            - --rebalance-min-age={{ $rebalance.minAge | default "5m" }}
            {{- if $rebalance.tiersOnly }}
            - --rebalance-tiers-only
            {{- end }}
            {{- if $rebalance.deleteLocalData }}
            - --rebalance-delete-local-data
            {{- end }}
            - --scheduler-config=/etc/berth/config.yaml
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- if $rebalance.enabled }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap: {name: berth-scheduler}
      {{- end }}
{{- end }}
