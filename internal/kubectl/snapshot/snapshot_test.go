package snapshot

import (
	"encoding/json"
	"strings"
	"testing"

	"berth.dev/berth/internal/simulator/cluster"
)

const secretive = `
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunter2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: hunter2}}
---
apiVersion: v1
kind: Pod
metadata: {name: p, annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2, berth.dev/kept: kept-annotation}}
spec: &spec
  initContainers: [{name: i, args: [hunter2]}]
  ephemeralContainers: [{name: e, command: [hunter2]}]
  containers:
  - name: c
    env: [{name: A, value: hunter2}]
    livenessProbe: {exec: {command: [hunter2]}}
    readinessProbe: {httpGet: {host: kept-host, port: 80, httpHeaders: [{name: A, value: hunter2}]}}
    lifecycle: {preStop: {exec: {command: [hunter2]}}}
  volumes:
  - {name: a, csi: {driver: d, volumeAttributes: {a: hunter2}}}
  - {name: b, gitRepo: {repository: hunter2}}
status:
  message: hunter2
  containerStatuses: [{name: c, lastState: {terminated: {message: hunter2}}, state: {waiting: {reason: kept-reason, message: hunter2}}}]
---
{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {metadata: {annotations: {a: hunter2}}, spec: {containers: [{name: c, command: [hunter2]}]}}}}
---
{apiVersion: v1, kind: Node, metadata: {name: node, annotations: {flannel.alpha.coreos.com/backend-data: hunter2, k3s.io/node-args: hunter2}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {mountOptions: [hunter2], csi: {driver: d, volumeAttributes: {a: hunter2}}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: s}, parameters: {a: hunter2}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: d}, spec: {config: [{opaque: {driver: d, parameters: {a: hunter2}}}]}}
---
{apiVersion: v1, kind: Event, metadata: {name: event}, involvedObject: {kind: Pod, name: pod}, reason: FailedCreatePodSandBox, message: "hunter2: range is full"}
---
{apiVersion: cilium.io/v2, kind: CiliumNode, metadata: {name: node}, spec: {instance-id: hunter2, ipam: {podCIDRs: [kept-range]}}}
`

func TestSecretsAreLeftOut(t *testing.T) {
	state, err := cluster.FromFiles([]string{"-"}, strings.NewReader(secretive), "default")
	if err != nil {
		t.Fatal(err)
	}
	state.Berth.Config = "# hunter2\nprofiles: [{schedulerName: kept-profile}]\nextenders: [{urlPrefix: 'https://hunter2'}]\nclientConnection: {kubeconfig: hunter2}"
	objects, err := Take(state)
	if err != nil {
		t.Fatal(err)
	}
	var all string
	for object := range objects {
		data, err := json.Marshal(object)
		if all += string(data); err != nil || strings.Contains(string(data), "hunter2") {
			t.Errorf("a secret is left (%v) in %s", err, data)
		}
	}
	for _, want := range []string{"kept-annotation", "kept-host", "kept-reason", "kept-range", "kept-profile", "flannel.alpha.coreos.com/backend-data"} {
		if !strings.Contains(all, want) {
			t.Errorf("%s was dropped, though an answer depends on it", want)
		}
	}
}
