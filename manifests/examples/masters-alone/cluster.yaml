# Three servers as k3s sets them up: each is a control-plane node with no taint, and there are no workers.
apiVersion: v1
kind: Node
metadata:
  name: server-1
  labels:
    node-role.kubernetes.io/control-plane: "true"
spec:
  podCIDR: 10.42.1.0/24
status:
  capacity: {cpu: "4", memory: 4Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: server-2
  labels:
    node-role.kubernetes.io/control-plane: "true"
spec:
  podCIDR: 10.42.2.0/24
status:
  capacity: {cpu: "4", memory: 4Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: server-3
  labels:
    node-role.kubernetes.io/control-plane: "true"
spec:
  podCIDR: 10.42.3.0/24
status:
  capacity: {cpu: "4", memory: 4Gi}
