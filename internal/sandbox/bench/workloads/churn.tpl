# plain replicas, while a node and ten running pods keep coming and going
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
---
apiVersion: v1
kind: Node
metadata: {name: passing, annotations: {bench.berth.dev/churn: "true"}}
status: {capacity: {cpu: 10m, memory: 1Gi}}
{{- range $i := until 10 }}
---
apiVersion: v1
kind: Pod
metadata: {name: passing-{{ $i }}, labels: {app: passing}, annotations: {bench.berth.dev/churn: "true"}}
spec:
  nodeName: node-{{ mod $i $.Workers | add $.Masters }}
  {{ template "containers" "100m" }}
  {{ template "prefer-apart" "passing" }}
{{- end }}
