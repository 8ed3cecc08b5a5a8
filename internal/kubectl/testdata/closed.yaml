apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- pluginConfig: [{name: ControlPlaneHeadroom, args: {use: Never}}, {name: PodCIDR, args: {reserved: 1}}]
