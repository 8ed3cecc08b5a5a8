apiVersion: v1
kind: Node
metadata:
  name: worker-1
spec:
  podCIDR: 10.244.0.0/24
status:
  capacity: {cpu: "4", memory: 8Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-2
spec:
  podCIDR: 10.244.1.0/24
status:
  capacity: {cpu: "4", memory: 8Gi}
