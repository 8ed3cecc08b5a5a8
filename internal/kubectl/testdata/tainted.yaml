# Nodes that are reserved by hand, for pools --suggest.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: ml}}
- {apiVersion: v1, kind: Namespace, metadata: {name: search}}
- apiVersion: v1
  kind: Node
  metadata: {name: search-1, labels: {eks.amazonaws.com/nodegroup: search-v2, rack: a}}
  spec: {taints: [{key: dedicated, value: search, effect: NoSchedule}]}
  status: {capacity: {cpu: "4", memory: 8Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: search-2, labels: {eks.amazonaws.com/nodegroup: search-v2, rack: a}}
  spec: {taints: [{key: dedicated, value: search, effect: NoSchedule}]}
  status: {capacity: {cpu: "4", memory: 8Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-1, labels: {nvidia.com/gpu.present: "true", rack: b}}
  spec: {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
  status: {capacity: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "2"}}
- apiVersion: v1
  kind: Node
  metadata: {name: spare-1, labels: {topology.kubernetes.io/zone: far}}
  spec: {taints: [{key: example.com/Big_Jobs, effect: NoSchedule}]}
  status: {capacity: {cpu: "4", memory: 8Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: worker-1}
  spec: {taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}], unschedulable: true}
  status: {capacity: {cpu: "4", memory: 8Gi}}
- apiVersion: v1
  kind: Pod
  metadata: {name: indexer, namespace: search}
  spec: {nodeName: search-1, containers: [{name: main, image: app}], tolerations: [{key: dedicated, value: search}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: dashboard, namespace: search}
  spec: {nodeName: worker-1, containers: [{name: main, image: app}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: train, namespace: ml}
  spec:
    nodeName: gpu-1
    containers: [{name: main, image: app, resources: {limits: {nvidia.com/gpu: "1"}}}]
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
- apiVersion: v1
  kind: Pod
  metadata: {name: notebook, namespace: ml}
  spec: {nodeName: worker-1, containers: [{name: main, image: app}]}
