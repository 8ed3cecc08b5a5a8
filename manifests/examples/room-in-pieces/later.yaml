apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      schedulerName: berth
      containers:
      - name: search
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {memory: 4Gi}
