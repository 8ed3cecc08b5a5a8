# plain replicas, on nodes that each have a usage sample
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
---
# A CRD stands in for metrics-server.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodes.metrics.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, a stand-in"}}
spec:
  group: metrics.k8s.io
  scope: Cluster
  names: {plural: nodes, kind: NodeMetrics}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
{{- range $i := until .Nodes }}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: node-{{ $i }}}
# The sample is stamped ahead, so that it is new to each scheduler in turn.
timestamp: {{ now | dateModify "24h" | date "2006-01-02T15:04:05Z07:00" }}
usage: {cpu: 2, memory: 8Gi}
{{- end }}
