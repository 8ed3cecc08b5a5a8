{{/* cluster is the nodes, their guards, and the neighbours that run on the workers. */}}
{{- define "cluster" }}
{{- template "nodes" dict "nodes" .Nodes "masters" .Masters }}
{{- template "neighbours" . }}
{{- end }}

{{/* nodes puts the masters first. Each node has a pod range, so that PodCIDR has work to do. With "pools", the workers are dealt to that many. */}}
{{- define "nodes" }}
{{- range $i := until (int .nodes) }}
---
apiVersion: v1
kind: Node
metadata:
  name: node-{{ $i }}
  labels:
    topology.kubernetes.io/zone: zone-{{ mod $i 3 }}
    {{- if lt $i $.masters }}
    node-role.kubernetes.io/control-plane: ""
    {{- else if $.pools }}
    pool: pool-{{ mod $i $.pools }}
    {{- end }}
spec:
  podCIDRs: [10.{{ div $i 256 | add 128 }}.{{ mod $i 256 }}.0/24]
  {{- if lt $i $.masters }}
  taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
  {{- else if $.pools }}
  taints: [{key: dedicated, value: pool-{{ mod $i $.pools }}, effect: NoSchedule}]
  {{- end }}
status: {capacity: {cpu: 32, memory: 128Gi, pods: 110}}
{{- if lt $i $.masters }}
---
apiVersion: v1
kind: Pod
metadata: {name: berth-guard-{{ $i }}, namespace: kube-system, labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: guard}}
spec: {nodeName: node-{{ $i }}, hostNetwork: true, containers: [{name: guard, image: "berth:1"}]}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
{{- end }}
{{- end }}
{{- end }}

{{/* neighbours are running pods with soft anti-affinity, in workloads of 100. */}}
{{- define "neighbours" }}
{{- range $i := mul .Nodes .Neighbours | int | until }}
{{- $app := div $i 100 | print "neighbour-" }}
---
apiVersion: v1
kind: Pod
metadata: {name: running-{{ $i }}, labels: {app: {{ $app }}}}
spec:
  nodeName: node-{{ mod $i $.Workers | add $.Masters }}
  {{ template "containers" "100m" }}
  {{ template "prefer-apart" $app }}
{{- end }}
{{- end }}

{{/* filled takes all the CPU of each worker, with "each" running pods of priority 0. */}}
{{- define "filled" }}
{{- range $i := sub .nodes .masters | mul .each | int | until }}
---
apiVersion: v1
kind: Pod
metadata: {name: running-{{ $i }}}
spec:
  nodeName: node-{{ div $i $.each | add $.masters }}
  {{ template "containers" div 32 $.each }}
{{- end }}
{{- end }}

{{/* workload ends inside the pod's spec, so that the caller can add to it. It takes name and replicas, and may be given kind, namespace, cpu, labels and hints. */}}
{{- define "workload" }}
---
apiVersion: apps/v1
kind: {{ .kind | default "Deployment" }}
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | default "default" }}
  {{- if .hints }}
  annotations: {bench.berth.dev/hints: "true"}
  {{- end }}
spec:
  replicas: {{ .replicas }}
  selector: {matchLabels: {app: {{ .name }}}}
  template:
    metadata: {labels: {app: {{ .name }}, {{ .labels | default "" }}}}
    spec:
      containers: [{name: app, image: "{{ .name }}:1", resources: {requests: {cpu: {{ .cpu | default "100m" }}, memory: 128Mi}}}]
{{- end }}

{{- define "containers" -}}
containers: [{name: app, image: "app:1", resources: {requests: {cpu: {{ . }}, memory: 128Mi}}}]
{{- end }}

{{- define "prefer-apart" -}}
affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: {{ . }}}}}}]}}
{{- end }}
