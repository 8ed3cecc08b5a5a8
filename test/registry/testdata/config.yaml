apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- pluginConfig:
  - name: DaemonSetGate
    args: {daemonSets: [default/logs, default/absent]}
