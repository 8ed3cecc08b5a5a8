apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledger
spec:
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      schedulerName: berth
      nodeSelector: {kubernetes.io/hostname: worker-1}
      containers:
      - name: ledger
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {memory: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mail
spec:
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      schedulerName: berth
      nodeSelector: {kubernetes.io/hostname: worker-2}
      containers:
      - name: mail
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {memory: 3Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      schedulerName: berth
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [worker-2]}]
      containers:
      - name: cache
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {memory: 2Gi}
