# GPU nodes, for the pods of any namespace that ask for a GPU. The pool adopts the taint that the nodes already have.
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels:
      nvidia.com/gpu.present: "true"
  members:
  - namespaceSelector: {}
    requests: [nvidia.com/gpu]
  taint: {key: nvidia.com/gpu, value: present}
