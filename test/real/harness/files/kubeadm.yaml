apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Pods call the Service `kubernetes` on port 443. The master owns that address, so no kube-proxy is needed.
localAPIEndpoint: {advertiseAddress: "{{.Address}}", bindPort: 443}
nodeRegistration: {name: "{{.Name}}", criSocket: "unix:///run/containerd/containerd.sock"}
patches: {directory: /etc/kubernetes/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: "{{.Version}}"
imageRepository: localhost
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/16}
apiServer:
  extraArgs:
  # Call metrics-server's pod and not its Service.
  - {name: enable-aggregator-routing, value: "true"}
controllerManager:
  extraArgs:
  # The default is under /usr, which is read-only.
  - {name: flex-volume-plugin-dir, value: /var/lib/flexvolume}
etcd:
  local: {imageTag: test}
