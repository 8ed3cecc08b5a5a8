# replicas that require different nodes, one for each worker
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" (min .Pods .Workers) }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]
