# An idle master with 8Gi, and a worker whose CPU is all taken by a database.
apiVersion: v1
kind: Node
metadata:
  name: master-1
  labels:
    node-role.kubernetes.io/control-plane: ""
spec:
  podCIDR: 10.244.0.0/24
  taints:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
status:
  capacity: {cpu: "4", memory: 8Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
spec:
  podCIDR: 10.244.1.0/24
status:
  capacity: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  nodeName: worker-1
  containers:
  - name: database
    image: registry.k8s.io/pause:3.10
    resources:
      requests: {cpu: "2", memory: 2Gi}
