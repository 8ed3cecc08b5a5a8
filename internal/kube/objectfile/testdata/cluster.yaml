# A node and a pod as a cluster reports them. The benchmark repeats them.
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  uid: 0b0c6b0e-3d5c-4a55-9c55-6a1f1f0d7a10
  resourceVersion: "48211977"
  creationTimestamp: "2026-03-01T10:00:00Z"
  annotations: {node.alpha.kubernetes.io/ttl: "0", volumes.kubernetes.io/controller-managed-attach-detach: "true"}
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: worker-1
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: standard-8
    topology.kubernetes.io/region: north
    topology.kubernetes.io/zone: north-a
spec: {podCIDR: 10.244.1.0/24, podCIDRs: [10.244.1.0/24]}
status:
  addresses: [{type: InternalIP, address: 192.0.2.11}, {type: Hostname, address: worker-1}]
  allocatable: {cpu: 7910m, ephemeral-storage: "95551679124", memory: 29121456Ki, pods: "110"}
  capacity: {cpu: "8", ephemeral-storage: 104845292Ki, memory: 32386992Ki, pods: "110"}
  conditions:
  - &condition
    type: MemoryPressure
    status: "False"
    reason: KubeletHasSufficientMemory
    message: kubelet has sufficient memory available
    lastHeartbeatTime: "2026-03-09T08:00:00Z"
    lastTransitionTime: "2026-03-01T10:00:00Z"
  - {<<: *condition, type: DiskPressure}
  - {<<: *condition, type: PIDPressure}
  - {<<: *condition, type: Ready, status: "True"}
  images:
  - &image
    names:
    - registry.example/shop/web@sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef
    - registry.example/shop/web:2.14.1
    sizeBytes: 73400320
  - *image
  - *image
  - *image
  - *image
  - *image
  nodeInfo: {architecture: amd64, operatingSystem: linux, kubeletVersion: v1.36.1, containerRuntimeVersion: "containerd://2.1.4"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7d9c5b6f48-x2k9p
  generateName: web-7d9c5b6f48-
  namespace: shop
  uid: 7c1d1c52-6a0b-4f0e-8d0a-2f6f3b9b1e22
  resourceVersion: "48211034"
  creationTimestamp: &time "2026-03-08T12:00:00Z"
  annotations: {prometheus.io/port: "9090", prometheus.io/scrape: "true"}
  labels: {app.kubernetes.io/name: web, app.kubernetes.io/version: 2.14.1, pod-template-hash: 7d9c5b6f48}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9c5b6f48, uid: 3e1f0a9c-52b1-4c7e-b1d3-90a1c2d3e4f5, controller: true, blockOwnerDeletion: true}
spec:
  nodeName: worker-1
  serviceAccountName: default
  containers:
  - name: web
    image: registry.example/shop/web:2.14.1
    env:
    - {name: LOG_LEVEL, value: info}
    - {name: DATABASE_HOST, value: db.shop.svc.cluster.local}
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    ports: [{name: http, containerPort: 8080}]
    readinessProbe: {httpGet: {path: /ready, port: http}}
    resources: &resources {limits: {memory: 512Mi}, requests: {cpu: 250m, memory: 256Mi}}
    volumeMounts: &mounts
    - {name: kube-api-access-b7x4q, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  volumes:
  - name: kube-api-access-b7x4q
    projected:
      sources:
      - serviceAccountToken: {expirationSeconds: 3607, path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  phase: Running
  qosClass: Burstable
  startTime: *time
  hostIP: 192.0.2.11
  podIP: 10.244.1.17
  conditions:
  - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: *time}
  - {type: Initialized, status: "True", lastTransitionTime: *time}
  - {type: Ready, status: "True", lastTransitionTime: *time}
  - {type: ContainersReady, status: "True", lastTransitionTime: *time}
  - {type: PodScheduled, status: "True", lastTransitionTime: *time}
  containerStatuses:
  - name: web
    ready: true
    started: true
    containerID: containerd://9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    image: registry.example/shop/web:2.14.1
    imageID: registry.example/shop/web@sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef
    resources: *resources
    state: {running: {startedAt: *time}}
    volumeMounts: *mounts
