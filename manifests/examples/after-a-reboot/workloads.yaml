apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 4
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      schedulerName: berth
      containers:
      - name: shop
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: 900m, memory: 512Mi}
