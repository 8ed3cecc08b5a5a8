apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: 2
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      schedulerName: berth
      containers: [{name: main, image: pause, resources: {limits: {memory: 2200Mi}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    metadata:
      annotations: {scheduler.alpha.kubernetes.io/critical-pod: ""}
    spec:
      restartPolicy: Never
      tolerations: [{key: dedicated, value: gpus, effect: NoSchedule}]
      containers: [{name: main, image: pause, resources: {limits: {nvidia.com/gpu: "1"}}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shards, namespace: search}
spec:
  replicas: 2
  selector: {matchLabels: {app: shards}}
  template:
    metadata: {labels: {app: shards}}
    spec:
      schedulerName: berth
      containers: [{name: main, image: pause, resources: {requests: {cpu: "1"}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers: [{name: main, image: pause}]
