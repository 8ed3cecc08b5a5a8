package rules

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestPinned(t *testing.T) {
	const (
		onMasters = "{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}"
		hostPath  = "spec: {volumes: [{name: v, hostPath: {path: /dev}}]}"
	)
	affinity := func(terms string) string {
		return "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}}"
	}
	owned := func(apiVersion, kind string) string {
		return "metadata: {ownerReferences: [{apiVersion: " + apiVersion + ", kind: " + kind + ", name: x, controller: true}]}"
	}
	for _, test := range []struct{ name, pod, want string }{
		{"an ordinary pod", owned("apps/v1", "ReplicaSet") + ", " + hostPath, ""},
		{"a static pod", "metadata: {annotations: {kubernetes.io/config.mirror: x}}", "it is a static pod"},
		{"a DaemonSet's", owned("apps/v1", "DaemonSet"), "DaemonSet x runs it on each node"},
		{"a critical class", "spec: {priorityClassName: system-cluster-critical}", "it is system-critical"},
		{"a critical priority", "spec: {priority: 2000001000}", "it is system-critical"},
		{"a selector for masters", `spec: {nodeSelector: {node-role.kubernetes.io/master: ""}}`, "it selects control-plane nodes"},
		{"affinity for masters", affinity(onMasters), "it selects control-plane nodes"},
		{"masters or others", affinity(onMasters + ", {matchExpressions: [{key: infra, operator: Exists}]}"), ""},
		{"affinity against masters", affinity("{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}"), ""},
		{"a hostname", "spec: {nodeSelector: {kubernetes.io/hostname: n1}}", "it selects its node by name"},
		{"two hostnames", affinity("{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1, n2]}]}"), ""},
		{"Longhorn's", owned("longhorn.io/v1beta2", "InstanceManager"), "InstanceManager x runs it for that node"},
		{"an operator's agent", owned("example.com/v1", "Agent") + ", " + hostPath, "Agent x runs it for that node"},
		{"an operator's app", owned("example.com/v1", "Database"), ""},
		{"an OSD", `metadata: {labels: {ceph-osd-id: "0"}}`, "it serves Ceph's volumes from that node"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var pod v1.Pod
			if err := yaml.UnmarshalStrict([]byte("{"+test.pod+"}"), &pod); err != nil {
				t.Fatal(err)
			}
			if got := DefaultControlPlane().Pinned(&pod); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
