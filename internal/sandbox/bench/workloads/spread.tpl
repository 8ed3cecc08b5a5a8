# replicas with a hard spread over zones and a soft one over nodes
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: {{ if lt .Workers 3 }}Honor{{ else }}Ignore{{ end }}, labelSelector: {matchLabels: {app: web}}}
      - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
