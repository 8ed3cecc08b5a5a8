# a Deployment in each of 20 pools; other schedulers are given the taints, tolerations and selectors
{{- $pools := min 20 .Workers }}
{{ template "nodes" dict "nodes" .Nodes "masters" .Masters "pools" $pools }}
{{ template "neighbours" . }}
{{- range $i := int $pools | until }}
{{- $name := print "pool-" $i }}
---
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: {{ $name }}}
spec:
  nodeSelector: {matchLabels: {pool: {{ $name }}}}
  members: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ $name }}}}}]
{{ template "workload" dict "name" "web" "namespace" $name "replicas" (div (add $.Pods $pools -1) $pools) "hints" true }}
      nodeSelector: {pool: {{ $name }}}
      tolerations: [{key: dedicated, value: {{ $name }}, effect: NoSchedule}]
{{- end }}
