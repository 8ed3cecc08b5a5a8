# the replicas of one Deployment
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
