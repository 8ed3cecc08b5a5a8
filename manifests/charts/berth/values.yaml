# One image holds the scheduler, the guard and the controller. None is published: build it with `make image`, then load it
# into your nodes under this name, or push it and set the repository.
image:
  repository: localhost/berth
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}]. The guard runs in kube-system, so each Secret must be there too.
imagePullSecrets: []

# The next three apply to the scheduler's and the controller's pods, which the default scheduler places.
nodeSelector:
  kubernetes.io/os: linux
# These let Berth start on a cluster that has only tainted control-plane nodes.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/controlplane, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
# If empty, the chart makes the class berth-critical, which only the system's classes outrank.
priorityClassName: ""

# Give Berth every new pod that names no other scheduler, except in kube-system, the release's namespace and namespaces
# labelled berth.dev/schedule=false. It needs Kubernetes 1.36.
scheduleAllNamespaces: false

crds:
  # Install and upgrade the DedicatedPool CRD with the release. Uninstalling keeps it, and your pools.
  install: true

flowSchemas:
  # Give Berth's leases and requests the API priority of kube-scheduler's and kube-controller-manager's.
  install: true

scheduler:
  # One replica schedules and the others stand by. With more than one, the chart adds a disruption budget.
  # The default is 1, or 2 with scheduleAllNamespaces.
  replicas: null
  # Args by plugin name, for Berth's plugins and the in-tree ones. What you leave out keeps its default.
  #   ControlPlaneHeadroom: {use: NoWorkers, maxUtilizationPercent: 70}
  #   PodCIDR: {reserved: 2}
  #   DaemonSetGate: {daemonSets: [kube-system/cilium]}
  pluginArgs: {}
  # Such as [PodCIDR].
  disabledPlugins: []
  # The limit on API requests. Every pod costs one binding, and kube-scheduler's own 50 a second holds a burst back.
  qps: 500
  burst: 1000
  # Fields of a KubeSchedulerConfiguration, merged over the chart's. `profiles` replaces the profile berth, and so
  # can't be combined with pluginArgs or disabledPlugins.
  config: {}
  # klog's verbosity. 2 logs every binding.
  logLevel: 0
  # There is no limit, since memory grows with the cluster and a scheduler that is killed for it places nothing.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # If empty, replicas prefer workers, and different ones.
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  # More rules for the scheduler's ClusterRole, for a feature gate that you turn on in extraArgs.
  extraRules: []

# berth-guard runs on each control-plane node, and limits any pod that is about to take the API server's memory.
guard:
  # Without it, control-plane nodes beside workers take only pods with a memory limit.
  enabled: true
  # It acts when a node has less memory than this left, such as 512Mi. The default is an eighth of the node's, at most 384Mi.
  reserve: ""
  # An SELinux type that may write cgroup files. Hosts without SELinux ignore it.
  seLinuxType: spc_t
  resources:
    requests: {cpu: 50m, memory: 32Mi}

# berth-controller reports each pool's status, and holds other schedulers to it. Scheduling never depends on it.
controller:
  enabled: true
  replicas: 1
  # Let it write to nodes, to keep the taints of enforced pools.
  manageTaints: false
  # Let it write admission policies. That right amounts to cluster-admin.
  managePolicies: false
  # Namespaces that the policies spare. The release's namespace is always added.
  exemptNamespaces: [kube-system]
  # Carry out the plan of kubectl berth rebalance. This grants the rights to evict pods, to patch Deployments, and to
  # create pods, for dry runs.
  rebalance:
    enabled: false
    interval: 5m
    # Younger pods stay.
    minAge: 5m
    # Also move pods with a disk-backed emptyDir, a hostPath or an ephemeral volume, whose data does not follow them.
    deleteLocalData: false
    # Only move pods off control-plane nodes, off taints that they don't tolerate and back to their pools. Leave crowded replicas and hot nodes alone.
    tiersOnly: false
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  extraArgs: []

# Both need the Prometheus Operator's CRDs. Set `labels` to what your Prometheus selects.
serviceMonitor:
  # Also makes the account berth-metrics-reader, whose token Prometheus scrapes with.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabledAlerts: []

# A ConfigMap labelled grafana_dashboard=1, which Grafana's dashboard sidecar loads.
grafanaDashboard:
  enabled: false
  labels: {}
