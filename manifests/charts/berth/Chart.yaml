apiVersion: v2
name: berth
description: A second Kubernetes scheduler for dedicated node pools, spare control-plane capacity and scarce pod IPs
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.34.0-0"
keywords: [scheduler, node-pools, control-plane]
annotations:
  artifacthub.io/license: Apache-2.0
