# Values for a cluster whose every node is a control-plane node: one node, or three masters.
# The defaults assume that a pod which a master refuses has a worker to wait for. Here it has none.
scheduler:
  pluginArgs:
    ControlPlaneHeadroom:
      # A tenth of each node is still kept for the control plane.
      maxUtilizationPercent: 90
      # A node with 2 CPUs and 8Gi then takes the kubelet's 110 pods, even if none of them states a request.
      unsizedPod: {cpu: 10m, memory: 50Mi}
      # Pods with hostPath or hostNetwork have nowhere else to go. Pod Security admission still applies to them.
      podSecurity: privileged
