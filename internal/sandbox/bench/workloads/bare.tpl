# pods that no scheduler spreads by their owner
{{ template "cluster" . }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: work}
spec:
  parallelism: {{ .Pods }}
  template:
    spec:
      {{ template "containers" "100m" }}
