# 50 Deployments, interleaved
{{ template "cluster" . }}
{{- range $i := until 50 }}
{{ template "workload" dict "name" (print "web-" $i) "replicas" (div (add $.Pods 49) 50) }}
{{- end }}
