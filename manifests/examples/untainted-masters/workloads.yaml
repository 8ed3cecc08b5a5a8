# Three web servers that say nothing about where they run.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: berth
      containers:
      - name: web
        image: docker.io/library/nginx:1.29
        resources:
          requests: {cpu: 500m, memory: 512Mi}
