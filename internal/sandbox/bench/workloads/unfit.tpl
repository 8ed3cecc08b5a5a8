# every other pod fits nowhere
{{ template "cluster" . }}
{{ template "workload" dict "name" "huge" "replicas" (div (add .Pods 1) 2) "cpu" 64 }}
{{ template "workload" dict "name" "web" "replicas" (div (add .Pods 1) 2) }}
