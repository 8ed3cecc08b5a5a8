package kubectl

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// owned is a pod of a controller that the files lack, as in an export of nodes and pods.
func owned(kind, owner, name, cpu, spec string) string {
	return pod(fmt.Sprintf("name: %s, labels: {app: %s}, ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %[2]s, controller: true}]", name, owner, kind), cpu, spec)
}

func replica(owner, node, cpu, spec string) string {
	return owned("ReplicaSet", owner, owner+"-"+node, cpu, "nodeName: "+node+", "+spec)
}

func workloadOf(kind, name string, replicas int, cpu, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[2]s}}, template: {
  metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: pause, resources: {requests: {cpu: %[4]q, memory: 10Mi}}}], %[5]s}}}}`, kind, name, replicas, cpu, spec)
}

func withClaims(replicas, claims int) string {
	var templates []string
	for i := range claims {
		templates = append(templates, fmt.Sprintf("{metadata: {name: data%d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}", i))
	}
	return strings.Replace(workloadOf("StatefulSet", "db", replicas, "1m", ""), "template:", "volumeClaimTemplates: ["+strings.Join(templates, ",")+"], template:", 1)
}

func TestPlanning(t *testing.T) {
	const (
		berth   = "schedulerName: berth"
		apart   = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}"
		spread  = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]"
		gpuPool = `{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: gpu}, spec: {nodeSelector: {matchLabels: {kubernetes.io/hostname: a}}}}`
	)
	a, b := node("name: a", ""), node("name: b", "")
	untaintedMaster := node(`name: master, labels: {node-role.kubernetes.io/control-plane: ""}`, "")
	for _, test := range []struct {
		name, flags string
		cluster     []string
		file        string
		wantCode    int
		want        []string
		wantNot     string
	}{
		{name: "room for either node's pods", flags: "--each-node", cluster: []string{a, b, replica("web", "a", "2", ""), replica("web", "b", "2", "")},
			want: []string{"a yes 1 moved", "b yes 1 moved", "survives the loss of any one node"}},
		{name: "room for one node's pods", flags: "--each-node", cluster: []string{a, node("name: b, labels: {disk: ssd}", ""), replica("web", "a", "1", ""), replica("db", "b", "1", "nodeSelector: {disk: ssd}")},
			wantCode: 1, want: []string{"a yes 1 moved", "b no 1 stranded: default/db-b", "1 of its 2 nodes: b."}},
		{name: "a bare pod", flags: "--each-node", cluster: []string{a, b, pod("name: p", "1", "nodeName: a")},
			wantCode: 1, want: []string{"a no 1 lost, with no controller: default/p", "b yes none to move"}},
		{name: "a StatefulSet waits", flags: "--each-node", cluster: []string{a, b, owned("StatefulSet", "db", "db-0", "1", "nodeName: a")},
			want: []string{"a yes 1 delayed: default/db-0"}},
		{name: "a failed node counts for spreading", flags: "--each-node", cluster: []string{a, b, replica("web", "a", "1", spread), replica("web", "b", "1", spread)},
			want: []string{"a yes 1 delayed: default/web-a", "b yes 1 delayed: default/web-b"}},
		{name: "a failed master closes the others", flags: "--each-node", cluster: []string{a, replica("db", "a", "4", ""), master,
			strings.Replace(master, "name: master", "name: second", 1), workloadOf("Deployment", "web", 1, "1", berth)}, wantCode: 1, want: []string{"yes 1 delayed: default/web-1"}},
		{name: "the only master", flags: "--each-node", cluster: []string{a, master}, want: []string{"if one control-plane node fails (master)"}},
		{name: "no address on the other node", flags: "--each-node", cluster: []string{a, node("name: b", "podCIDR: 10.0.0.0/31"), replica("web", "a", "1", "")},
			wantCode: 1, want: []string{"a no 1 stranded"}},
		{name: "after a new workload", flags: "--each-node", cluster: []string{a, b}, file: workloadOf("Deployment", "web", 2, "3", ""),
			want: []string{"1 on a", "a yes 1 stranded", "b yes 1 stranded"}},

		{name: "CPU runs out", flags: "--capacity", cluster: []string{a, b}, file: workloadOf("Deployment", "web", 3, "1", ""),
			want: []string{"default/deployment/web 5 8 CPU (a and b)"}, wantNot: "memory"},
		{name: "then headroom", flags: "--capacity", cluster: []string{a, master}, file: workloadOf("Deployment", "web", 0, "1", berth),
			want: []string{"web 6 6 CPU (a) (2: control plane) CPU headroom (master)"}},
		{name: "addresses run out", flags: "--capacity", cluster: []string{node("name: a", "podCIDR: 10.0.0.0/29")}, file: workloadOf("Deployment", "web", 1, "1m", ""),
			want: []string{"web 4 5 pod IPs (a)"}},
		{name: "pod slots run out", flags: "--capacity", cluster: []string{a, master}, file: workloadOf("StatefulSet", "web", 1, "1m", ""),
			want: []string{"web 109 110 pod slots (a)"}, wantNot: "taint"},
		{name: "one to a node", flags: "--capacity", cluster: []string{a, b}, file: workloadOf("Deployment", "web", 1, "1", apart),
			want: []string{"web 1 2 pod affinity rules (a and b)"}},
		{name: "a quota", flags: "--capacity", cluster: []string{a, "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 3}}}"},
			file: workloadOf("Deployment", "web", 1, "1m", ""), want: []string{"web 2 3 ResourceQuota q"}},
		{name: "over a quota", cluster: []string{a, "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 3}}}"},
			file: workloadOf("Deployment", "web", 5, "1m", ""), wantCode: 1, want: []string{"3 on a 2 not created"}},
		{name: "a bare pod's copies", flags: "--capacity", cluster: []string{a}, file: pod("name: p", "1", ""), want: []string{"pod/p 3 4 CPU (a)"}},
		{name: "each as if alone", flags: "--capacity", cluster: []string{a, workloadOf("Deployment", "api", 1, "1", ""), workloadOf("Deployment", "web", 1, "500m", "")},
			want: []string{"api 2 3 CPU (a)", "web 5 6 CPU (a)"}},
		{name: "nothing to grow", flags: "--capacity", cluster: []string{a}, wantCode: 2, want: []string{"found no workload"}},

		{name: "no difference", flags: "--compare", cluster: []string{a, b, replica("web", "a", "4", ""), replica("web", "b", "4", "")},
			want: []string{"Moving 1 workload (2 pods) to Berth changes nothing.", "no workload to move back"}, wantNot: "web"},
		{name: "off an untainted master", flags: "--compare", cluster: []string{a, untaintedMaster, replica("web", "master", "1", ""), replica("db", "a", "1", "")},
			want: []string{"replicaset/web 1 on master (control plane) 1 on a", "2 workloads (2 pods) to Berth changes 1 workload."}, wantNot: "db"},
		{name: "a Pending pod starts", flags: "--compare", cluster: []string{master, workloadOf("Deployment", "web", 1, "1", "")},
			want: []string{"1 Pending 1 on master", "starts 1 waiting pod"}},
		{name: "an outsider is stranded", flags: "--compare", cluster: []string{a, gpuPool, replica("web", "a", "1", "")},
			wantCode: 1, want: []string{"would be stranded", "is in pool gpu", "to Berth changes 1 workload and strands 1 pod."}},
		{name: "a guest is stranded on the way back", flags: "--compare", cluster: []string{master, workloadOf("Deployment", "web", 1, "1", berth)},
			wantCode: 1, want: []string{"is not tolerated", "back to kube-scheduler changes 1 workload and strands 1 pod."}},
		{name: "a reclaimed borrower goes elsewhere", flags: "--compare", cluster: []string{a, b, replica("ci", "a", "4", berth), replica("owner", "b", "4", ""),
			strings.Replace(gpuPool, "spec: {", "spec: {members: [{namespaceSelector: {}, podSelector: {matchLabels: {app: owner}}}], outsiders: LastResort, lending: {reclaim: Always}, ", 1)},
			want: []string{"replicaset/ci 1 on a (another's pool) 1 on b", "replicaset/owner 1 on b 1 on a (own pool)"}},
		{name: "another namespace", flags: "--compare -n other", cluster: []string{a, gpuPool, replica("web", "a", "1", "")}, want: []string{"no workload to move to Berth"}},
		{name: "many pods with a claim each", cluster: []string{a}, file: withClaims(15, 1), wantCode: 1, want: []string{"15 Pending", "only the first 10", "db-9 "}, wantNot: "db-10 "},
		{name: "too many claims", cluster: []string{a}, file: withClaims(150_000, 20), wantCode: 2, want: []string{"statefulset/db", "over the limit"}},
		{name: "two questions", flags: "--compare --capacity", cluster: []string{a}, wantCode: 2, want: []string{"capacity compare"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			command := "simulate -f - " + test.flags
			if test.file != "" {
				path := filepath.Join(t.TempDir(), "app.yaml")
				if err := os.WriteFile(path, []byte(test.file), 0o600); err != nil {
					t.Fatal(err)
				}
				command += " " + path
			}
			got, code := run(t, command, documents(test.cluster...))
			words := strings.Join(strings.Fields(got), " ")
			for _, want := range test.want {
				if code != test.wantCode || !strings.Contains(words, want) || (test.wantNot != "" && strings.Contains(words, test.wantNot)) {
					t.Fatalf("want exit code %d and %q without %q, got %d and:\n%s", test.wantCode, want, test.wantNot, code, got)
				}
			}
		})
	}
}

// Each node's trial runs in one scheduler, and must leave nothing behind for the next.
func TestEachNodeAgreesWithWithoutNode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	verdicts := map[bool]int{}
	for range 10 {
		var objects []string
		for n := range 4 {
			name := fmt.Sprint("n", n)
			objects = append(objects, node("name: "+name, ""))
			// Pods of one size pack in the same way, whichever of two equal nodes the scheduler picks.
			for p := range 2 + random.IntN(3) {
				objects = append(objects, replica(fmt.Sprint("app", p), name, "1", []string{"", "schedulerName: berth"}[random.IntN(2)]))
			}
		}
		got, _ := run(t, "simulate --each-node -o json -f -", documents(objects...))
		var report simulation
		if err := json.Unmarshal([]byte(got), &report); err != nil {
			t.Fatalf("%v in:\n%s", err, got)
		}
		for _, loss := range report.Losses {
			whole := len(loss.Stranded)+len(loss.Lost) == 0
			verdicts[whole]++
			if alone, code := run(t, "simulate -f - --without-node "+loss.Node, documents(objects...)); whole != (code == exitOK) {
				t.Errorf("--each-node says %+v, and --without-node:\n%s", loss, alone)
			}
		}
	}
	if verdicts[true] == 0 || verdicts[false] == 0 {
		t.Errorf("the clusters gave only one verdict: %v", verdicts)
	}
}

func TestWithoutNodeCountsWorkloadsWrittenByHand(t *testing.T) {
	for name, want := range map[string]int{"master-1": exitFindings, "worker-1": exitFindings, "worker-2": exitOK} {
		if got, code := run(t, "simulate -f ../../manifests/examples/planning --without-node "+name, ""); code != want {
			t.Errorf("without %s: exit code %d, want %d:\n%s", name, code, want, got)
		}
	}
}
