# The pool's owners, who arrive once the builds are running. They have the same priority.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: indexer
  namespace: search
spec:
  replicas: 3
  selector:
    matchLabels: {app: indexer}
  template:
    metadata:
      labels: {app: indexer}
    spec:
      schedulerName: berth
      tolerations:
      - {key: dedicated, operator: Equal, value: search, effect: NoSchedule}
      containers:
      - name: indexer
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: "1", memory: 1Gi}
