# A kustomization of metrics-server's own manifests. Berth places it on the master, with no toleration.
resources: [base]
images:
- {name: gcr.io/k8s-staging-metrics-server/metrics-server, newName: localhost/metrics-server, newTag: test}
patches:
- target: {kind: Deployment}
  patch: |
    - {op: add, path: /spec/template/spec/schedulerName, value: berth}
    - {op: add, path: /spec/template/spec/nodeSelector/node-role.kubernetes.io~1control-plane, value: ""}
    # The kubelets sign their own certificates.
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kubelet-insecure-tls}
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --metric-resolution=10s}
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kubelet-request-timeout=9s}
    - {op: replace, path: /spec/template/spec/containers/0/readinessProbe/initialDelaySeconds, value: 0}
    # On a busy host its first start takes longer than this probe allows.
    - {op: remove, path: /spec/template/spec/containers/0/livenessProbe}
