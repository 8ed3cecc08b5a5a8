# With no limit, a leak could take the memory of the API server beside it. Berth caps it at its request plus 256Mi,
# and counts all of that against what the master lends. The tolerations are there only to let the stock scheduler use the master.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leaky
spec:
  replicas: 1
  selector:
    matchLabels: {app: leaky}
  template:
    metadata:
      labels: {app: leaky}
    spec:
      schedulerName: berth
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
      - name: leaky
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: 100m, memory: 100Mi}
---
# A pod's own limit is left as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bounded
spec:
  replicas: 1
  selector:
    matchLabels: {app: bounded}
  template:
    metadata:
      labels: {app: bounded}
    spec:
      schedulerName: berth
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
      - name: bounded
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: 100m, memory: 100Mi}
          limits: {memory: 256Mi}
