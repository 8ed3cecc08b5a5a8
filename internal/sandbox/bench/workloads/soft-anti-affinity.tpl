# replicas that prefer different nodes, as most Helm charts' do
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
      {{ template "prefer-apart" "web" }}
