# Enough builds to fill both nodes. Only the stock scheduler needs the toleration.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: builds
  namespace: ci
spec:
  replicas: 6
  selector:
    matchLabels: {app: builds}
  template:
    metadata:
      labels: {app: builds}
    spec:
      schedulerName: berth
      tolerations:
      - {key: dedicated, operator: Equal, value: search, effect: NoSchedule}
      containers:
      - name: builds
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: "1", memory: 1Gi}
