# a StatefulSet, each of whose pods has a bound CSI claim of its own
{{ template "cluster" . }}
{{ template "workload" dict "kind" "StatefulSet" "name" "db" "replicas" .Pods }}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- range $i := until .Nodes }}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: node-{{ $i }}}
spec: {drivers: [{name: bench.berth.dev, nodeID: node-{{ $i }}, allocatable: {count: 64}}]}
{{- end }}
