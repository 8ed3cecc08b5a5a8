# conda-forge's etcd is 3.4, which has no /livez or /readyz.
spec:
  containers:
  - name: etcd
    startupProbe: {httpGet: {path: /health}}
    livenessProbe: {httpGet: {path: /health}}
    readinessProbe: {httpGet: {path: /health}}
