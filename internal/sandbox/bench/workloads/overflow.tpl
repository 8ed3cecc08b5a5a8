# full workers, and replicas that overflow to masters; other schedulers are given the toleration
{{- $masters := div (add .Pods 99) 100 | max .Masters | min .Nodes }}
{{ template "nodes" dict "nodes" .Nodes "masters" $masters }}
{{ template "filled" dict "nodes" .Nodes "masters" $masters "each" 1 }}
{{ template "workload" dict "name" "web" "replicas" .Pods "hints" true }}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
