# The search team owns one node, and lends it to CI until it needs it.
apiVersion: v1
kind: Namespace
metadata:
  name: search
  labels:
    team: search
---
apiVersion: v1
kind: Namespace
metadata:
  name: ci
---
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata:
  name: search
spec:
  nodeSelector:
    matchLabels:
      example.com/node-type: search
  members:
  - namespaceSelector:
      matchLabels:
        team: search
  outsiders: LastResort
  lending:
    borrowers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: ci
    reclaim: Always
---
apiVersion: v1
kind: Node
metadata:
  name: search-1
  labels:
    example.com/node-type: search
spec:
  podCIDR: 10.244.0.0/24
  taints:
  - {key: dedicated, value: search, effect: NoSchedule}
status:
  capacity: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
spec:
  podCIDR: 10.244.1.0/24
status:
  capacity: {cpu: "2", memory: 8Gi}
