package kubectl

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

var update = flag.Bool("update", false, "write the golden files again")

const (
	onCluster = " -f testdata/cluster.yaml"
	examples  = "../../manifests/examples/"
)

// run returns what a terminal would show, and the exit code.
func run(t testing.TB, command, stdin string) (string, int) {
	var shown bytes.Buffer
	code := Run(t.Context(), strings.Fields(command), genericiooptions.IOStreams{In: strings.NewReader(stdin), Out: &shown, ErrOut: &shown})
	return shown.String(), code
}

func TestOutput(t *testing.T) {
	for _, test := range []struct {
		name, command string
		wantCode      int
	}{
		{"explain", "explain -A -f testdata/workloads.yaml" + onCluster, 1},
		{"explain-yaml", "explain deploy/metrics-server -n kube-system -o yaml -f " + examples + "pending", 1},
		{"nodes", "nodes" + onCluster, 0},
		{"nodes-wide", "nodes -o wide" + onCluster, 0},
		{"nodes-detail", "nodes master-1 gpu-1" + onCluster, 0},
		{"nodes-yaml", "nodes -o yaml -f " + examples + "small-pod-cidr", 0},
		{"pools", "pools" + onCluster, 0},
		{"pools-wide", "pools -o wide" + onCluster, 0},
		{"pools-detail", "pools search gpu" + onCluster, 0},
		{"pools-yaml", "pools -o yaml" + onCluster, 0},
		{"pools-suggest", "pools --suggest -f testdata/tainted.yaml", 0},
		{"audit", "audit" + onCluster, 1},
		{"rebalance", "rebalance" + onCluster, 0},
		{"rebalance-yaml", "rebalance -n search -o yaml" + onCluster, 0},
		{"simulate", "simulate testdata/workloads.yaml --compare" + onCluster, 1},
		{"simulate-yaml", "simulate --without-node master-1,worker-2 -o yaml" + onCluster, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, code := run(t, test.command, "")
			golden := filepath.Join("testdata", test.name+".golden")
			if *update {
				if err := os.WriteFile(golden, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(golden)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(want), got); diff != "" || code != test.wantCode {
				t.Errorf("exit code %d, want %d; output (-want +got):\n%s", code, test.wantCode, diff)
			}
		})
	}
}

func documents(objects ...string) string { return strings.Join(objects, "\n---\n") }

func node(metadata, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {%s}, spec: {%s}, status: {capacity: {cpu: "4", memory: 8Gi}}}`, metadata, spec)
}

func pod(metadata, cpu, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {%s}, spec: {containers: [{name: main, resources: {requests: {cpu: %q}}}], %s}}`, metadata, cpu, spec)
}

var (
	cordoned = node("name: cordoned", "unschedulable: true")
	worker   = node("name: worker", "")
	master   = node(`name: master, labels: {node-role.kubernetes.io/control-plane: ""}`, "taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]")
	// gatedByLogs is Berth as a chart installs it.
	gatedByLogs = documents(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: berth, uid: u, labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: scheduler}},
  spec: {template: {spec: {volumes: [{name: c, configMap: {name: berth}}]}}}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: berth}, data: {config.yaml: "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles: [{pluginConfig: [{name: DaemonSetGate, args: {daemonSets: [default/logs]}}]}]"}}`,
		`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs}, spec: {template: {spec: {containers: [{name: main}]}}}}`)
	devices = documents(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}}`,
		`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: s},
  spec: {driver: example.com, nodeName: worker, pool: {name: p, generation: 1, resourceSliceCount: 1}, devices: [{name: only}]}}`,
		`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu}, spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}}`)
)

func usage(at time.Time) string {
	return fmt.Sprintf(`{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: master}, timestamp: %q, usage: {cpu: "3", memory: 1Gi}}`, at.Format(time.RFC3339))
}

func TestAnswers(t *testing.T) {
	const berth, wantsGPU = "schedulerName: berth", "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
	lastYear := time.Now().AddDate(-1, 0, 0).UTC()
	header := fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: berth-snapshot, namespace: berth-system}, data: {snapshot.json: '{"taken": %q}'}}`, lastYear.Format(time.RFC3339))
	for _, test := range []struct {
		name, command, stdin string
		wantCode             int
		want                 string
	}{
		{"a pod that fits", "explain p -f -", documents(worker, pod("name: p", "1", "")), 0, "fits on worker."},
		{"pods that fit only one at a time", "explain -f -", documents(worker, pod("name: a", "3", ""), pod("name: b", "3", "")), 1, "default/b (scheduler default-scheduler) does not fit now"},
		{"preemption", "explain p -f -", documents(worker, pod("name: low", "4", "nodeName: worker"), pod("name: p", "1", "priorityClassName: system-cluster-critical")),
			0, "fits on worker by preempting default/low."},
		{"no preemption in another's pool", "explain p -f -", documents(node("name: worker", "taints: [{key: dedicated, value: x, effect: PreferNoSchedule}]"),
			pod("name: low", "4", "nodeName: worker, tolerations: [{key: dedicated, value: x}]"), pod("name: p", "1", berth+", priority: 9")), 1, "does not fit now"},
		{"room that is promised", "explain p -f -", documents(worker, pod("name: p", "2", ""),
			strings.TrimSuffix(pod("name: high", "3", "priority: 9"), "}")+", status: {nominatedNodeName: worker}}"), 1, "promised to a pod"},
		{"whole CPUs for millicores", "explain p -f -", documents(worker, pod("name: p", "500", "")), 1, "Request 500m of CPU"},
		{"a dead toleration", "explain p -f -", documents(node("name: worker", "taints: [{key: a, effect: NoSchedule}]"),
			pod(`name: p, annotations: {scheduler.alpha.kubernetes.io/tolerations: '[{"key":"a"}]'}`, "1", "")), 1, "in an annotation that nothing reads"},
		{"a node that is not Ready", "explain p -f -", documents(node("name: worker", "taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute}]"), pod("name: p", "1", "")),
			1, "don't tolerate its taint"},
		{"pods with one UID", "explain p -f -", documents(worker, pod("name: a, uid: u", "2", "nodeName: worker"), pod("name: b, uid: u", "2", "nodeName: worker"), pod("name: p", "1", "")),
			1, "0 left of 4"},
		{"one bad workload", "explain -f -", documents(worker, pod("name: p", "1", ""), "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}}"), 0, "fits on worker"},
		{"no nodes", "explain p -f -", pod("name: p", "1", ""), 1, "there is no node for it"},
		{"a missing node", "explain p -f -", documents(worker, pod("name: p", "1", "nodeName: gone")), 1, "there is no such node"},
		{"a missing claim", "explain p -f -", documents(worker, pod("name: p", "1", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")), 1, "claim data does not exist"},
		{"an invalid selector", "explain -f -", documents(worker, pod("name: p", "1",
			"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {matchExpressions: [{key: a, operator: Bad}]}}]}}")), 1, "Bad"},
		{"one device for two pods", "explain -f -", documents(worker, devices, pod("name: a", "1", wantsGPU), pod("name: b", "1", wantsGPU)), 1, "default/a (scheduler default-scheduler) fits on worker"},
		{"a LimitRange", "explain p -f -", documents(worker, pod("name: p", "1", ""),
			"{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, defaultRequest: {memory: 9Gi}}]}}"), 1, "memory: needs 9Gi"},
		{"the installed config", "explain p -f -", documents(worker, gatedByLogs, pod("name: p", "1", berth)), 1, "waits for a Ready pod of DaemonSet default/logs"},
		{"fresh usage", "explain p -f -", documents(master, cordoned, usage(time.Now()), pod("name: p", "1", berth)), 1, "200m left of the 2700m it lends, going by measured usage"},
		{"stale usage", "explain p -f -", documents(master, cordoned, usage(lastYear), pod("name: p", "1", berth)), 0, "fits on master"},
		{"usage that was fresh in its snapshot", "explain p -f -", documents(header, master, cordoned, usage(lastYear), pod("name: p", "1", berth)), 1, "going by measured usage"},
		{"a hostile name", "explain -f -", documents(worker, pod(`name: "p; rm \e[2J"`, "1", "schedulerName: berht")), 1, `kubectl get 'pod/p; rm \x1b[2J'`},
		{"the user's context", "audit --context prod" + onCluster, "", 1, "kubectl --context=prod taint node master-2"},
		{"a made-up namespace", "pools -f - -f " + examples + "pools/team.yaml", pod("name: p, namespace: lost", "1", ""), 0, "found no Namespace object for lost"},
		{"a new node first", "simulate -" + onCluster, documents(pod("name: p", "4", berth), node("name: new", "")), 0, "1 on new"},
		{"a workload that is there", "simulate -" + onCluster, pod("name: db-1", "4", berth), 0, "1 on worker-1"},
		{"a workload given twice", "simulate -" + onCluster, documents(pod("name: p", "99", berth), pod("name: p", "1", berth)), 0, "1 on worker-1"},
		{"a namespace keeps its labels", "simulate - -n search" + onCluster, documents("{apiVersion: v1, kind: Namespace, metadata: {name: search}}", pod("name: p", "1", berth)), 0, "own pool"},
		{"a lease's name for the scheduler's", "explain -f -", documents(worker, pod("name: p", "1", "schedulerName: berth-scheduler"),
			`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: berth-scheduler}, spec: {renewTime: "2200-01-01T00:00:00.000000Z"}}`), 1, "did you mean berth?"},
		{"nothing Pending here", "explain -n search" + onCluster, "", 0, "Other namespaces have 1: use -A."},
		{"completion", "__complete explain" + onCluster + " no", "", 0, "no-address\n"},

		{"the wrong namespace", "explain indexer-a" + onCluster, "", 2, "but there is in search: use -n"},
		{"the wrong type", "explain indexer -n search" + onCluster, "", 2, "did you mean rs/indexer?"},
		{"an unknown type", "explain default/web" + onCluster, "", 2, "a namespace goes after -n"},
		{"a name with -A", "explain p -A" + onCluster, "", 2, "drop -A"},
		{"an unknown node's detail", "nodes wroker-1" + onCluster, "", 2, "did you mean worker-1?"},
		{"an unknown pool's detail", "pools nothing" + onCluster, "", 2, "the pools are fast, gpu and search"},
		{"an unknown format", "nodes -o xml" + onCluster, "", 2, "json or yaml"},
		{"an unknown command", "explian", "", 2, "explain"},
		{"an empty export", "audit -f -", "", 2, "found no node, pod or other object"},
		{"a broken file", "nodes -f -", "kind: Node\napiVersion: v1\nmetadata: 3\n", 2, "stdin:1: Node"},
		{"a bad config", "nodes --config testdata/cluster.yaml" + onCluster, "", 2, "not a scheduler config"},
		{"applying to files", "rebalance --apply" + onCluster, "", 2, "needs a live cluster"},
		{"nothing to simulate", "simulate" + onCluster, "", 2, "give workload files"},
		{"an unknown node", "simulate --without-node wroker-1" + onCluster, "", 2, "did you mean worker-1?"},
		{"too many replicas", "simulate -" + onCluster, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 2000000000}}", 2, "from 0 to 150000"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got, code := run(t, test.command, test.stdin); code != test.wantCode || !strings.Contains(got, test.want) {
				t.Errorf("want exit code %d and %q, got %d and:\n%s", test.wantCode, test.want, code, got)
			}
		})
	}
}

func TestSnapshotGivesTheSameAnswers(t *testing.T) {
	for _, format := range []string{"yaml", "json"} {
		snapshot, _ := run(t, "snapshot -f testdata/workloads.yaml -o "+format+onCluster, "")
		for _, command := range []string{"explain -A", "nodes", "pools", "audit", "rebalance"} {
			want, _ := run(t, command+" -f testdata/workloads.yaml"+onCluster, "")
			if got, _ := run(t, command+" -f -", snapshot); got != want {
				t.Errorf("%s (-files +%s snapshot):\n%s", command, format, cmp.Diff(want, got))
			}
		}
	}
}
