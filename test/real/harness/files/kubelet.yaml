apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
staticPodPath: /etc/kubernetes/manifests
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/flexvolume
# The defaults take CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: 1024
# The disk is the host's, and no image could be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
