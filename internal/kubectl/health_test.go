package kubectl

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/rebalance"
)

// These times are before that of the observed header.
const hourAgo, secondsAgo = "2025-12-31T23:00:00Z", "2025-12-31T23:59:55Z"

func unwell(name, condition, status, taintKey string) string {
	return sized("name: "+name, taint(taintKey), fmt.Sprintf("capacity: {cpu: 4, memory: 8Gi}, conditions: [{type: %s, status: %q, lastTransitionTime: %q}]", condition, status, hourAgo))
}

func dead(name string) string {
	return unwell(name, "Ready", "Unknown", "node.kubernetes.io/unreachable")
}

func fullDisk(name string) string {
	return unwell(name, "DiskPressure", "True", "node.kubernetes.io/disk-pressure")
}

func stockLease(renewed string) string {
	return object("coordination.k8s.io/v1", "Lease", "name: kube-scheduler, namespace: kube-system", fmt.Sprintf("spec: {holderIdentity: a, renewTime: %q}", strings.Replace(renewed, "Z", ".000000Z", 1)))
}

// exported is a pod as an API server has stored it.
func exported(name, spec, status string) string {
	return object("v1", "Pod", fmt.Sprintf("name: %s, uid: %[1]s, creationTimestamp: %q", name, hourAgo), fmt.Sprintf("spec: %s, status: {%s}", podSpec(spec, ""), status))
}

func service(name string, replicas int, spec, container string) app {
	a := deployment(replicas, spec, container)
	a.name = name
	return a
}

func TestCheckStartsWithTheNodes(t *testing.T) {
	db, site := app{kind: "StatefulSet", name: "db"}, service("site", 1, "", "")
	sample := func(kind, name, fields string) string {
		return object("metrics.k8s.io/v1beta1", kind, "name: "+name, fmt.Sprintf("timestamp: %q, %s", secondsAgo, fields))
	}
	deny := func(status string) string {
		return object("berth.dev/v1alpha1", "DedicatedPool", fmt.Sprintf("name: search, creationTimestamp: %q", hourAgo),
			"spec: {nodeSelector: {matchLabels: {pool: search}}, enforcement: Deny}, status: {"+status+"}")
	}
	cases := []situation{
		{name: "a node that is down", objects: []string{observed, workers(1), dead("w2"), db.String(), db.pods("w2")},
			says: patterns{`first\n  - w2 is not Ready, and has not been for 60m. That holds up default/db`}, never: patterns{`If w2 fails`}},
		{name: "one that has nothing on it", objects: []string{workers(1), dead("w2"), dead("w3")}, says: patterns{`w2 and w3 are not Ready`}},
		{name: "a full disk is one line", objects: []string{fullDisk("w1"), service("a", 1, "", "").String(), service("b", 1, "", "").String()},
			says: patterns{`w1 is short of disk. That holds up default/a and default/b`}, never: patterns{`can't start`}},
		{name: "a dead node is not why a pod waits", objects: []string{workers(1), dead("w2"), hog("w1", "3500m"), web("", requests("cpu: 2, memory: 7Gi"))},
			says: patterns{`default/web has 1 pod that can't start: on w1, CPU`}, never: patterns{`holds up`}},
		{name: "pods with no requests", says: patterns{`w1 is short of memory, with 95% .*No memory request is set for 1 pod.*such as 2496Mi for default/site`}, objects: []string{
			observed, workers(2), site.String(), site.revision("new", "w1"), sample("NodeMetrics", "w1", "usage: {memory: 7800Mi}"), sample("PodMetrics", "site-new-0", "containers: [{usage: {memory: 2Gi}}]"),
		}},
		{name: "a recent eviction", says: patterns{`w1 is short of memory, and has evicted 1 pod`}, objects: []string{observed, workers(1), exported("p", "nodeName: w1",
			fmt.Sprintf("phase: Failed, reason: Evicted, message: 'The node was low on resource: memory.', conditions: [{type: DisruptionTarget, status: 'True', lastTransitionTime: %q}]", secondsAgo))}},
		{name: "an old one", fine: true, says: patterns{`Nothing needs`}, objects: []string{workers(1), exported("p", "nodeName: w1", "phase: Failed, reason: Evicted")}},
		{name: "past a taint", objects: []string{workers(1), master, site.String(), site.revision("new", "master")}, says: patterns{`control-plane:NoSchedule on master is not tolerated .* default/site`}},
		{name: "kube-scheduler", objects: []string{observed, workers(1), stockLease(hourAgo), exported("p", "", "")}, says: patterns{`kube-scheduler is not running: .* 60m ago. That holds up default/p`}},
		{name: "a lease that is no longer used", fine: true, says: patterns{`Nothing needs`}, objects: []string{observed, workers(1), stockLease(hourAgo),
			exported("p", "nodeName: w1", fmt.Sprintf("phase: Running, conditions: [{type: PodScheduled, status: 'True', lastTransitionTime: %q}]", secondsAgo))}},
		{name: "no nodes", objects: []string{observed, exported("p", "", "")}, says: patterns{`no kubelet has registered.*holds up default/p`}},
		{name: "a cordon that a kill left", objects: []string{node("name: w1, annotations: {"+rebalance.HeldAnnotation+": a/b}", "unschedulable: true")}, says: patterns{`kubectl uncordon w1`}},
		{name: "an outsider", objects: []string{workers(1), poolNode, dedicatedPool(""), pod("name: p", "1", "nodeName: search-1")}, says: patterns{`search-1 is in pool search, and runs 1 outsider`}},
		{name: "a pool with no controller", objects: []string{poolNode, deny("")}, says: patterns{`pool search asks for enforcement Deny, and is not enforced: it has no status`}},
		{name: "a pool that says why", objects: []string{poolNode, deny("conditions: [{type: Enforced, status: 'False', message: A right is missing.}]")}, says: patterns{`not enforced: A right is missing\.\n`}},
		{name: "a pool that is enforced", fine: true, objects: []string{poolNode, deny("conditions: [{type: Enforced, status: 'True'}]")}, says: patterns{`Nothing needs`}},
	}
	for i := range cases {
		cases[i].command = "check"
	}
	checkSituations(t, cases)
}

func TestBrokenComponentsAndAbsentKinds(t *testing.T) {
	refused := func(message string) string {
		return fmt.Sprintf("phase: Pending, conditions: [{type: PodScheduled, status: 'False', message: %q}]", message)
	}
	proxy := app{kind: "DaemonSet", name: "proxy", container: hostPort, fields: "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"}
	surge := object("v1", "Pod", "name: proxy-next, uid: next, labels: {app: proxy}, "+controlledBy("DaemonSet", "proxy"), "spec: "+podSpec(
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [w1]}]}]}}}", hostPort))
	volume := func(rest string) string {
		return object("v1", "PersistentVolume", "name: pv", "spec: {accessModes: [ReadWriteOnce], "+rest+"}")
	}
	drivers := func(node, list string) string {
		return object("storage.k8s.io/v1", "CSINode", "name: "+node, "spec: {drivers: ["+list+"]}")
	}
	checkSituations(t, []situation{
		{name: "kube-scheduler is down", objects: []string{observed, workers(1), stockLease(hourAgo), exported("p", "", "")}, says: patterns{`has no scheduler`, `lease`}, never: patterns{`fits`}},
		{name: "it is up", fine: true, objects: []string{observed, workers(1), stockLease(secondsAgo), exported("p", "", "")}, says: patterns{`fits on w1`}},
		{name: "a silent kubelet", objects: []string{workers(1), exported("p", "nodeName: w1", "phase: Pending, conditions: [{type: PodScheduled, status: 'True'}]")},
			says: patterns{`kubelet has not taken it up`}, never: patterns{`events say more`}},
		{name: "no nodes", objects: []string{observed, exported("p", "", "")}, says: patterns{`no kubelet has registered`}},
		{name: "refused after a reboot", objects: []string{workers(1), exported("p", "nodeName: w1", "phase: Failed, reason: UnexpectedAdmissionError, message: 'Pod was rejected: no healthy devices'")},
			says: patterns{`refused by the kubelet of w1`, `no healthy devices`, `Nothing replaces it`}},
		{name: "claims are left out", objects: []string{workers(1), exported("p", mounts("data"), refused("volume node affinity conflict"))},
			says: patterns{`leave out the cluster's persistentvolumeclaims`, `its claims could not be checked`, `volume node affinity`}, never: patterns{`does not exist`, `fits on`}},
		{name: "a claim is missing", objects: []string{workers(1), exported("p", mounts("data"), refused(`persistentvolumeclaim "data" not found`))}, says: patterns{`claim data does not exist`}},
		{name: "a surge against its own port", objects: []string{workers(1), proxy.String(), proxy.pods("w1"), surge}, says: patterns{`deadlock`, `maxSurge: 0`}},
		{name: "a small volume", objects: []string{workers(1), volume("storageClassName: manual, capacity: {storage: 512Mi}, hostPath: {path: /d}"), claim("name: data", "manual", "ReadWriteOnce"), web(mounts("data"), "")},
			says: patterns{`it asks for 1Gi, and volume pv has 512Mi`}},
		{name: "no topology label", says: patterns{`does not run the CSI driver disk.example, and can't reach`, `Don't add its label`}, objects: []string{
			workers(1), node("name: w2, labels: {disk.example/zone: a}", "unschedulable: true"), drivers("w1", ""), drivers("w2", "{name: disk.example}"), web(mounts("data"), ""),
			volume("csi: {driver: disk.example}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: disk.example/zone, operator: In, values: [a]}]}]}}"),
			object("v1", "PersistentVolumeClaim", "name: data, annotations: {pv.kubernetes.io/bind-completed: 'yes'}", "spec: {volumeName: pv}, status: {phase: Bound}"),
		}},
		{name: "a pod that keeps off masters", objects: []string{master, cordoned, pod("name: p, labels: {berth.dev/control-plane: never}", "1", "schedulerName: berth")},
			says: patterns{`control-plane=never`}, never: patterns{`liftTaints`}},
		{name: "a squatter is lent nothing", command: "pools search", fine: true, says: patterns{`default/p`}, never: patterns{`Lent to`},
			objects: []string{poolNode, dedicatedPool("outsiders: LastResort, lending: {borrowers: []}"), pod("name: p", "1", "nodeName: search-1")}},
	})
}

func TestARancherBundleIsRefusedOnce(t *testing.T) {
	broken := exported("p", "", "conditions: [{type: Ready, lastProbeTime: 'null'}]")
	got, code := run(t, "nodes -f -", documents(workers(1), broken, broken))
	if code != exitFailed || strings.Count(got, "\n") != 1 || !strings.Contains(got, "sed ") {
		t.Errorf("exit code %d:\n%s", code, got)
	}
}

// soundCluster has room to spare, and no two replicas of a workload on one node.
func soundCluster(random *rand.Rand, workloads int) (objects []string) {
	nodes := 3 + random.IntN(4)
	objects = []string{workers(nodes), master}
	for i := range workloads {
		a := service(fmt.Sprint("app", i), []int{1, 1, 1, 2, 3}[random.IntN(5)], "", requests(fmt.Sprintf("cpu: %dm, memory: %dMi", 5+random.IntN(20), 16+random.IntN(32))))
		var hosts []string
		for _, at := range random.Perm(nodes)[:a.replicas] {
			hosts = append(hosts, fmt.Sprint("w", at+1))
		}
		if objects = append(objects, a.String(), a.revision("new", hosts...)); a.replicas > 1 && random.IntN(2) == 0 {
			objects = append(objects, object("policy/v1", "PodDisruptionBudget", "name: "+a.name, "spec: {maxUnavailable: 1, selector: {matchLabels: {app: "+a.name+"}}}"))
		}
	}
	return objects
}

func TestCheckIsCalmAndItsCommandsAnswer(t *testing.T) {
	together, large, guest, kept := service("pair", 2, "", ""), service("large", 1, "", requests("cpu: 2500m")), service("guest", 1, "", ""), service("kept", 1, "", "")
	stuckTogether := service("stuck-pair", 2, "volumes: [{name: d, hostPath: {path: /d}}]", "")
	faults := [][]string{
		{together.String(), together.revision("new", "w1", "w1")},
		{stuckTogether.String(), stuckTogether.revision("new", "w2", "w2")},
		{large.String(), large.revision("new", "w1"), service("larger", 9, "", requests("cpu: 2")).String()},
		{guest.String(), guest.revision("new", "master")},
		{kept.String(), kept.revision("new", "w2"), object("policy/v1", "PodDisruptionBudget", "name: kept", "spec: {minAvailable: 1, selector: {matchLabels: {app: kept}}}")},
		{service("lost", 1, "nodeSelector: {disk: none}", "").String(), service("lost-too", 1, "nodeSelector: {disk: none}", "").String()},
		{poolNode, dedicatedPool(""), pod("name: outsider", "1", "nodeName: search-1")},
		{fullDisk("w3")},
	}
	kinds := map[check.Kind]bool{}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 32))
		objects := soundCluster(random, 65)
		if got, code := run(t, "check -f -", documents(objects...)); code != exitOK {
			t.Fatalf("seed %d: an alarm on a sound cluster:\n%s", seed, got)
		}
		for _, at := range random.Perm(len(faults))[:3] {
			objects = append(objects, faults[at]...)
		}
		input := documents(objects...)
		if got, code := run(t, "check -f -", input); code != exitFindings || strings.Count(got, "\n") > 32 {
			t.Errorf("seed %d: exit code %d, or more than a screen:\n%s", seed, code, got)
		}
		got, _ := run(t, "check -o json -f -", input)
		var report struct{ Items []check.Item }
		if err := json.Unmarshal([]byte(got[strings.Index(got, "{"):]), &report); err != nil {
			t.Fatalf("%v in:\n%s", err, got)
		}
		for _, item := range report.Items {
			kinds[item.Kind] = true
			command, isOurs := strings.CutPrefix(item.Command, "kubectl berth ")
			if !isOurs {
				continue
			}
			answer, code := run(t, command+" -f -", input)
			idle := strings.Contains(answer, "Nothing to move") && !strings.Contains(answer, "BECAUSE") && !strings.Contains(answer, "pods stay")
			if code == exitFailed || idle || slices.ContainsFunc([]string{"No findings", "No pod is Pending", "has no Pending pod"}, func(words string) bool { return strings.Contains(answer, words) }) {
				t.Errorf("seed %d: for %q, %s answers:\n%s", seed, item.Text, command, answer)
			}
		}
	}
	if len(kinds) < 7 {
		t.Errorf("too few kinds of item to prove much: %v", kinds)
	}
}
