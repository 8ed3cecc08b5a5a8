{{/* The labels that select a component's pods. Takes (dict "root" $ "component" "scheduler"). */}}
{{- define "berth.selectorLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The labels of every object. Takes the same. */}}
{{- define "berth.labels" -}}
{{ include "berth.selectorLabels" . }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* What the spec of each of Berth's pods has. It sets no user, because OpenShift assigns one. Takes $. */}}
{{- define "berth.podSpec" -}}
schedulerName: default-scheduler
priorityClassName: {{ .Values.priorityClassName | default "berth-critical" | quote }}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* A component's replicas prefer workers, and different ones. Takes (dict "root" $ "component" "scheduler"). */}}
{{- define "berth.affinity" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "berth.selectorLabels" . | nindent 12 }}
{{- end }}

{{/* What each of Berth's containers has: the image and the security context. Takes $. */}}
{{- define "berth.container" -}}
{{- $image := .Values.image -}}
{{- $version := printf ":%s" ($image.tag | default .Chart.AppVersion | replace "+" "_") -}}
{{- with $image.digest }}{{ $version = printf "@%s" . }}{{ end -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The scheduler's KubeSchedulerConfiguration. Takes $. */}}
{{- define "berth.schedulerConfig" -}}
{{- $values := .Values.scheduler -}}
{{- $overrides := deepCopy ($values.config | default dict) -}}
{{- if and $overrides.profiles (or $values.pluginArgs $values.disabledPlugins) -}}
{{- fail "scheduler.config.profiles replaces the profile that scheduler.pluginArgs and scheduler.disabledPlugins describe: move them into it" -}}
{{- end -}}

{{- range $overrides.profiles -}}
{{- if eq (toString .schedulerName) "default-scheduler" -}}
{{- fail "scheduler.config.profiles can't have the profile default-scheduler: Berth would race kube-scheduler for every pod, and with kube-scheduler off nothing could place Berth's own. To replace kube-scheduler, see docs/only-scheduler.md" -}}
{{- end -}}
{{- end -}}

{{- $profile := dict "schedulerName" "berth" -}}
{{- range $name, $args := $values.pluginArgs -}}
{{- $_ := set $profile "pluginConfig" (append ($profile.pluginConfig | default list) (dict "name" $name "args" $args)) -}}
{{- end -}}
{{- $disabled := list -}}
{{- range $values.disabledPlugins }}{{ $disabled = append $disabled (dict "name" .) }}{{ end -}}
{{- with $disabled }}{{ $_ := set $profile "plugins" (dict "multiPoint" (dict "disabled" .)) }}{{ end -}}

{{- $config := mergeOverwrite (dict
  "apiVersion" "kubescheduler.config.k8s.io/v1"
  "kind" "KubeSchedulerConfiguration"
  "clientConnection" (dict "qps" $values.qps "burst" $values.burst)
  "leaderElection" (dict "leaderElect" true "resourceName" "berth-scheduler" "resourceNamespace" .Release.Namespace)
  "enableProfiling" false
  "profiles" (list $profile)
) $overrides -}}
{{- $election := $config.leaderElection -}}
{{- if not (and $election.leaderElect (eq $election.resourceName "berth-scheduler") (eq $election.resourceNamespace .Release.Namespace)) -}}
{{- fail "scheduler.config.leaderElection may change only the timings: two pods run during every rollout, and their role covers only the lease berth-scheduler in the release's namespace" -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* The control-plane labels that the scheduler's args set, as a JSON list. The controller and the guard must agree with them. Takes $. */}}
{{- define "berth.controlPlaneLabels" -}}
{{- $labels := list -}}
{{- range (include "berth.schedulerConfig" . | fromYaml).profiles -}}
{{- range .pluginConfig -}}
{{- if and (eq .name "ControlPlaneHeadroom") .args -}}
{{- $labels = concat $labels (.args.nodeLabels | default list) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- uniq $labels | toJson -}}
{{- end }}
