# Each of Berth's filters refuses some pod on some node here, going by each kind of input that it reads.
---
{apiVersion: v1, kind: Node, metadata: {name: master, labels: {node-role.kubernetes.io/control-plane: "", rack: a}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: malformed, labels: {node-role.kubernetes.io/control-plane: ""}, annotations: {berth.dev/max-utilization-percent: lots, berth.dev/pod-ips: few}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: tainted},
 spec: {taints: [{key: example.com/repair, effect: NoSchedule}]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: search, labels: {pool: search}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: batch},
 spec: {taints: [{key: dedicated, value: batch, effect: NoSchedule}]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: flannel, annotations: {flannel.alpha.coreos.com/public-ip: 192.0.2.1}},
 spec: {podCIDRs: [10.0.0.0/31]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: calico, annotations: {projectcalico.org/IPv4Address: 192.0.2.2/24}},
 spec: {podCIDRs: [10.0.1.0/31]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: ovn, annotations: {k8s.ovn.org/node-subnets: '{"default": "10.0.2.0/30"}'}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: kube-router, annotations: {kube-router.io/pod-cidr: 10.0.3.0/31}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: cilium},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: logged, labels: {logs: "on"}},
 spec: {}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: calico-host-local, annotations: {projectcalico.org/IPv4IPIPTunnelAddr: 10.0.5.1}},
 spec: {podCIDRs: [10.0.5.0/30]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Node, metadata: {name: leaking},
 spec: {podCIDRs: [10.0.6.0/24]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: stuck}, spec: {nodeName: leaking, containers: [{name: main, image: app}]}}
---
{apiVersion: v1, kind: Event, metadata: {name: stuck.1}, involvedObject: {kind: Pod, name: stuck}, reason: FailedCreatePodSandBox,
 message: "failed to allocate for range 0: no IP addresses available in range set: 10.0.6.1-10.0.6.254"}
---
{apiVersion: v1, kind: Pod, metadata: {name: multihomed, annotations: {k8s.v1.cni.cncf.io/networks: storage}},
 spec: {nodeName: calico-host-local, containers: [{name: main, image: app}]}}
---
{apiVersion: v1, kind: Event, metadata: {name: multihomed.1}, involvedObject: {kind: Pod, name: multihomed}, reason: FailedCreatePodSandBox,
 message: "Could not allocate IP in range"}
---
{apiVersion: cilium.io/v2, kind: CiliumNode, metadata: {name: cilium}, spec: {ipam: {podCIDRs: [10.0.4.0/30]}, ingress: {ipv4: 10.0.4.3}}}
---
{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: master}, timestamp: "2999-01-01T00:00:00Z", window: 15s, usage: {cpu: 3900m, memory: 2Gi}}
---
{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: search},
 spec: {nodeSelector: {matchLabels: {pool: search}}, placement: Required, members: [{namespaceSelector: {}, podSelector: {matchLabels: {team: search}}}]}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs},
 spec: {selector: {matchLabels: {app: logs}}, template: {metadata: {labels: {app: logs}}, spec: {nodeSelector: {logs: "on"}, containers: [{name: main, image: app}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: plain},
 spec: {schedulerName: berth, containers: [{name: main, image: app, resources: {requests: {cpu: 100m, memory: 128Mi}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: member, labels: {team: search}},
 spec: {schedulerName: berth, containers: [{name: main, image: app}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: unconfined, annotations: {container.apparmor.security.beta.kubernetes.io/main: unconfined}},
 spec: {schedulerName: berth, containers: [{name: main, image: app}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: outsider},
 spec: {schedulerName: berth, nodeName: search, containers: [{name: main, image: app}]}}
---
{apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {name: guest}, containers: [{name: main, usage: {cpu: 3, memory: 1Gi}}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: guest, labels: {app: spread}, annotations: {berth.dev/memory-burst: 819Mi}},
 spec: {schedulerName: berth, nodeName: master, containers: [{name: main, image: app, resources: {requests: {memory: 100Mi}, limits: {memory: 919Mi}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: lifted, labels: {node-role.kubernetes.io/control-plane: "", rack: b}},
 spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}, status: {allocatable: {cpu: 4, memory: 8Gi}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: spread, labels: {app: spread}},
 spec: {schedulerName: berth, containers: [{name: main, image: app}],
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: spread}}}]}}

---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: search}, spec: {drivers: [{name: secrets.example.com, nodeID: search}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: mounts-a-secret, namespace: default},
 spec: {schedulerName: berth, containers: [{name: app, image: app}], volumes: [{name: secret, csi: {driver: secrets.example.com}}]}}
