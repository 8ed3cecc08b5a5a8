{{- $self := dict "root" $ "component" "scheduler" }}
{{- $values := .Values.scheduler -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" $self | nindent 4 }}
spec:
  {{- $replicas := kindIs "invalid" $values.replicas | ternary (ternary 2 1 (not (empty .Values.scheduleAllNamespaces))) $values.replicas }}
  replicas: {{ $replicas }}
  # An old pod goes only once a new one is ready, so a rollout that fails leaves a scheduler running.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.labels" $self | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "berth.schedulerConfig" $ | sha256sum)) ($values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: berth-scheduler
      {{- include "berth.podSpec" $ | nindent 6 }}
      affinity:
        {{- with $values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- include "berth.affinity" $self | nindent 8 }}
        {{- end }}
      containers:
        - name: scheduler
          {{- include "berth.container" $ | nindent 10 }}
          command: [/berth-scheduler]
          args:
            - --config=/etc/berth/config.yaml
            # Scrapers show a token. Looking up the client CA as well would take a right in kube-system.
            - --authentication-skip-lookup
            - --v={{ $values.logLevel }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          # The port opens once the API server has answered, which the scheduler waits 30 seconds for.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - name: config
          configMap: {name: berth-scheduler}
{{- if gt (int $replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" $self | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $self | nindent 6 }}
{{- end }}
