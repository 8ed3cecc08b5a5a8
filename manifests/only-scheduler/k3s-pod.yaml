# Berth as a static pod on a k3s server whose own scheduler is disabled. For RKE2, replace k3s with rke2 throughout.
apiVersion: v1
kind: Pod
metadata:
  name: berth-scheduler
  namespace: kube-system
  labels: {component: kube-scheduler, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
    - name: berth-scheduler
      image: localhost/berth:0.3.0
      args:
        - --as-default-scheduler
        - --bind-address=127.0.0.1
        - --kubeconfig=/var/lib/rancher/k3s/server/cred/scheduler.kubeconfig
        - --authentication-kubeconfig=/var/lib/rancher/k3s/server/cred/scheduler.kubeconfig
        - --authorization-kubeconfig=/var/lib/rancher/k3s/server/cred/scheduler.kubeconfig
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 10259, path: /livez, scheme: HTTPS}
        failureThreshold: 24
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 10259, path: /livez, scheme: HTTPS}
        failureThreshold: 8
      securityContext:
        # Only root can read the scheduler's key.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
        # Where SELinux enforces, an ordinary container can't read the server's files. For RKE2, the type is rke2_service_t.
        seLinuxOptions: {type: spc_t}
      volumeMounts:
        - {name: kubeconfig, readOnly: true, mountPath: /var/lib/rancher/k3s/server/cred/scheduler.kubeconfig}
        - {name: ca, readOnly: true, mountPath: /var/lib/rancher/k3s/server/tls/server-ca.crt}
        - {name: certificate, readOnly: true, mountPath: /var/lib/rancher/k3s/server/tls/client-scheduler.crt}
        - {name: key, readOnly: true, mountPath: /var/lib/rancher/k3s/server/tls/client-scheduler.key}
  # Single files, since their directories also hold the cluster's root keys.
  volumes:
    - {name: kubeconfig, hostPath: {type: File, path: /var/lib/rancher/k3s/server/cred/scheduler.kubeconfig}}
    - {name: ca, hostPath: {type: File, path: /var/lib/rancher/k3s/server/tls/server-ca.crt}}
    - {name: certificate, hostPath: {type: File, path: /var/lib/rancher/k3s/server/tls/client-scheduler.crt}}
    - {name: key, hostPath: {type: File, path: /var/lib/rancher/k3s/server/tls/client-scheduler.key}}
