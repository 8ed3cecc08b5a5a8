# A kubeadm patch that runs Berth in kube-scheduler's static pod. kubeadm finds its target and its type by this file's name.
# kubeadm upgrade renews scheduler.conf only if the manifest changes, so the manifest keeps the name of the image that it replaces.
- {op: add, path: /metadata/annotations, value: {}}
- {op: copy, from: /spec/containers/0/image, path: /metadata/annotations/berth.dev~1replaces}
- {op: replace, path: /spec/containers/0/image, value: "localhost/berth:0.3.0"}
# Only root can read scheduler.conf.
- {op: add, path: /spec/containers/0/securityContext, value: {runAsUser: 0}}
