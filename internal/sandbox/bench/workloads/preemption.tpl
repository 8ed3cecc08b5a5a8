# full workers, where each pod preempts one of lower priority
{{ template "nodes" dict "nodes" .Nodes "masters" .Masters }}
{{ template "filled" dict "nodes" .Nodes "masters" .Masters "each" 4 }}
{{ template "workload" dict "name" "web" "replicas" (mul .Workers 2 | min .Pods) "cpu" 8 "labels" "berth.dev/control-plane: never" }}
      priorityClassName: high
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
