# A cluster with something wrong on every node.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: master-1
    labels: {node-role.kubernetes.io/control-plane: ""}
  spec:
    podCIDR: 10.244.0.0/24
    taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
  status: {capacity: {cpu: "4", memory: 8Gi}}
- apiVersion: v1
  kind: Node
  metadata:
    name: master-2
    labels: {node-role.kubernetes.io/control-plane: ""}
  spec: {podCIDR: 10.244.1.0/30}
  status: {capacity: {cpu: "2", memory: 4Gi}}
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-1
    labels: {disktype: ssd}
    annotations: {projectcalico.org/IPv4Address: 192.0.2.11/24}
  status: {capacity: {cpu: "4", memory: 4Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: worker-2}
  status: {capacity: {cpu: "4", memory: 4Gi}}
- apiVersion: cilium.io/v2
  kind: CiliumNode
  metadata: {name: worker-2}
  spec: {ipam: {podCIDRs: [10.0.2.0/25]}, encryption: {key: 3}}
- apiVersion: v1
  kind: Node
  metadata:
    name: search-1
    labels: {example.com/node-type: search}
  status: {capacity: {cpu: "8", memory: 16Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-1}
  spec:
    taints: [{key: dedicated, value: gpu, effect: NoSchedule}]
  status: {capacity: {cpu: "8", memory: 2Gi, nvidia.com/gpu: "1"}}
- {apiVersion: v1, kind: Namespace, metadata: {name: default}}
- {apiVersion: v1, kind: Namespace, metadata: {name: search, labels: {team: search}}}
- apiVersion: berth.dev/v1alpha1
  kind: DedicatedPool
  metadata: {name: search}
  spec:
    nodeSelector: {matchLabels: {example.com/node-type: search}}
    members: [{namespaceSelector: {matchLabels: {team: search}}}]
- apiVersion: berth.dev/v1alpha1
  kind: DedicatedPool
  metadata: {name: fast}
  spec:
    nodeSelector: {matchLabels: {disk-type: ssd}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: indexer, namespace: search}
  spec:
    selector: {matchLabels: {app: indexer}}
    template:
      metadata: {labels: {app: indexer}}
      spec: &indexer
        schedulerName: berth
        containers: [{name: main, image: pause, resources: {requests: {cpu: "1", memory: 4200Mi}}}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: indexer-a
    namespace: search
    labels: {app: indexer}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: indexer, controller: true}]
  spec: {<<: *indexer, nodeName: master-1}
  status: {phase: Running, podIP: 10.244.0.2}
- apiVersion: v1
  kind: Pod
  metadata: {name: shell}
  spec:
    nodeName: master-2
    containers: [{name: main, image: pause, securityContext: {privileged: true}, resources: {requests: {cpu: 1500m}}}]
  status: {phase: Running, podIP: 10.244.1.2}
- apiVersion: v1
  kind: Pod
  metadata: {name: no-address}
  spec: {nodeName: master-2, containers: [{name: main, image: pause}]}
  status: {phase: Pending}
- apiVersion: v1
  kind: Pod
  metadata: {name: squatter}
  spec: {nodeName: search-1, containers: [{name: main, image: pause}]}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: db-1}
  spec: {nodeName: worker-1, containers: [{name: main, image: pause, resources: {requests: {cpu: "1", memory: 3Gi}}}]}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: db-2}
  spec: {nodeName: worker-2, containers: [{name: main, image: pause, resources: {requests: {cpu: "1", memory: 3500Mi}}}]}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: done}
  spec: {nodeName: worker-2, containers: [{name: main, image: pause, resources: {requests: {cpu: "3"}}}]}
  status: {phase: Succeeded}
