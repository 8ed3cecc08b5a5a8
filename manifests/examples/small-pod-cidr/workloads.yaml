# The toleration lets the stock scheduler use the masters too. Berth does not need it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 4
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: berth
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      containers:
      - name: web
        image: docker.io/library/nginx:1.29
        resources:
          requests: {cpu: 250m, memory: 256Mi}
