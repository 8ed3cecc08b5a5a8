# 300 small Deployments with soft anti-affinity, interleaved
{{ template "cluster" . }}
{{- $count := min 300 (div (add .Pods 1) 2) }}
{{- range $i := int $count | until }}
{{ template "workload" dict "name" (print "web-" $i) "replicas" (div (add $.Pods $count -1) $count) }}
      {{ template "prefer-apart" print "web-" $i }}
{{- end }}
