# With no workers, Berth takes a pod that uses the host's network and states no request, as kube-scheduler does.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hub
spec:
  replicas: 3
  selector:
    matchLabels: {app: hub}
  template:
    metadata:
      labels: {app: hub}
    spec:
      schedulerName: berth
      hostNetwork: true
      containers:
      - name: hub
        image: registry.k8s.io/pause:3.10
        ports:
        - containerPort: 8123
---
# These ask for all the memory there is. k3s runs its control plane outside any pod, so only Berth leaves room for it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: builds
spec:
  replicas: 12
  selector:
    matchLabels: {app: builds}
  template:
    metadata:
      labels: {app: builds}
    spec:
      schedulerName: berth
      containers:
      - name: build
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: 100m, memory: 1Gi}
          limits: {memory: 3Gi}
