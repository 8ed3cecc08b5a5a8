# A kubeadm patch that runs Berth in kube-scheduler's static pod. kubeadm finds its target by this file's name.
spec:
  containers:
    - name: kube-scheduler
      image: localhost/berth:0.1.0
      # Only root can read scheduler.conf.
      securityContext: {runAsUser: 0}
