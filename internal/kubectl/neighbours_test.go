package kubectl

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/internal/kubectl/explain"
)

func csiNode(name string, drivers ...string) string {
	list := ""
	for _, driver := range drivers {
		list += fmt.Sprintf("{name: %s, nodeID: %s}, ", driver, name)
	}
	return object("storage.k8s.io/v1", "CSINode", "name: "+name, "spec: {drivers: ["+list+"]}")
}

// disk writes the claim "data", and the volume that it is bound to.
func disk(source string) string {
	return documents(
		object("v1", "PersistentVolume", "name: pv", "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], "+source+"}"),
		object("v1", "PersistentVolumeClaim", "name: data", "spec: {volumeName: pv, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"))
}

func bound(name, node, spec, container, status string) string {
	return object("v1", "Pod", "name: "+name+", uid: "+name, fmt.Sprintf("spec: %s, status: {phase: Pending, %s}", podSpec("nodeName: "+node+", "+spec, container), status))
}

func warning(kind, name, reason, message string) string {
	return object("v1", "Event", "name: e", fmt.Sprintf("type: Warning, reason: %s, message: %q, involvedObject: {kind: %s, name: %s, uid: %[4]s}", reason, message, kind, name))
}

const (
	csiSource = "csi: {driver: disk.csi.test, volumeHandle: '1'}"
	scheduled = "conditions: [{type: PodScheduled, status: 'True'}]"
	onHostDir = "volumes: [{name: v, hostPath: {path: /data}}]"
)

func TestPodsThatNeverStart(t *testing.T) {
	writer := deployment(1, mounts("data"), "")
	surging := app{kind: "DaemonSet", name: "proxy", container: hostPort, metadata: "annotations: {deprecated.daemonset.template.generation: '2'}", fields: "updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"}
	checkSituations(t, []situation{
		{name: "a node without the driver", objects: []string{workers(2), csiNode("w1", "disk.csi.test"), csiNode("w2"), disk(csiSource), bound("p", "w2", mounts("data"), "", scheduled)},
			says: patterns{`w2 does not run the CSI driver disk.csi.test`}},
		{name: "a volume that another pod has", objects: []string{workers(2), disk(csiSource), writer.String(), writer.revision("new", "w1"), bound("backup", "w2", mounts("data"), "", scheduled)},
			says: patterns{`claim data is ReadWriteOnce, and pod web-new-0 has it on w1`, `schedulerName: berth`}},
		{name: "a provisioner that refuses", objects: []string{
			workers(1), storageClass("disk", "example.com/disk", late), claim("name: data", "disk", "ReadWriteOnce"), writer.String(),
			warning("PersistentVolumeClaim", "data", "ProvisioningFailed", "the helper pod is forbidden"),
		}, says: patterns{`can never fit`, `helper pod is forbidden`}},
		{name: "no provisioner", objects: []string{workers(1), csiNode("w1"), storageClass("gp2", "kubernetes.io/aws-ebs", late), claim("name: data", "gp2", "ReadWriteOnce"), writer.String()},
			says: patterns{`needs the CSI driver ebs.csi.aws.com, which no node runs`}},
		{name: "a volume that is too small", objects: []string{
			workers(1), storageClass("local", "kubernetes.io/no-provisioner", late), claim("name: data", "local", "ReadWriteOnce"), writer.String(),
			object("v1", "PersistentVolume", "name: pv", "spec: {storageClassName: local, capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /d}}"),
		}, says: patterns{`it asks for 1Gi, and volume pv has 1Mi`}},
		{name: "nodeName and a claim that waits for a scheduler", objects: []string{
			workers(1), storageClass("disk", "example.com/disk", late), claim("name: data", "disk", "ReadWriteOnce"), bound("p", "w1", mounts("data"), "", scheduled),
		}, says: patterns{`only when a scheduler chooses a node`}},
		{name: "nodeName and too little room", objects: []string{workers(1), web("nodeName: w1", requests("cpu: 6"))}, says: patterns{`can never start on w1`, `CPU: needs 6`}},
		{name: "any other warning", fine: true, objects: []string{workers(1), bound("p", "w1", "", "", scheduled), warning("Pod", "p", "FailedMount", `secret "key" not found`)},
			says: patterns{`FailedMount: secret "key" not found`}},
		{name: "a StatefulSet on a dead node", objects: []string{
			sized("name: w1", "", "allocatable: {cpu: 4}, conditions: [{type: Ready, status: Unknown}]"), app{kind: "StatefulSet", name: "db"}.String(),
			object("v1", "Pod", "name: db-0, deletionTimestamp: '2026-01-01T00:00:00Z', "+controlledBy("StatefulSet", "db"), "spec: "+podSpec("nodeName: w1", "")+", status: {phase: Running}"),
		}, says: patterns{`db-0.* Terminating on w1`, `out-of-service`}},
		{name: "a DaemonSet that surges on a host port", command: "explain ds/proxy", objects: []string{
			workers(1), surging.String(),
			object("v1", "Pod", "name: old, uid: old, labels: {app: proxy, pod-template-generation: '1'}, "+controlledBy("DaemonSet", "proxy"), "spec: "+podSpec("nodeName: w1", hostPort)+", status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}"),
			object("v1", "Pod", "name: new, uid: new, labels: {app: proxy}, "+controlledBy("DaemonSet", "proxy"), "spec: "+podSpec(
				"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [w1]}]}]}}}", hostPort)),
		}, says: patterns{`deadlock`, `maxSurge: 0`}},
	})
}

func TestHarmfulFixesAreNotOffered(t *testing.T) {
	large := deployment(2, "", requests("cpu: 3"))
	checkSituations(t, []situation{
		{name: "no label for a master", objects: []string{master, web("schedulerName: berth, nodeSelector: {disk: ssd}", "")}, says: patterns{`disk=ssd`}, never: patterns{`kubectl label`}},
		{name: "a pod keeps its data", objects: []string{workers(2), hog("w1", "4"), web("nodeSelector: {kubernetes.io/hostname: w1}, "+onHostDir, requests("cpu: 4"))},
			says: patterns{`does not fit now`}, never: patterns{`"nodeSelector":null`}},
		{name: "Berth does not schedule itself", objects: []string{
			master, object("v1", "Pod", "name: berth, labels: {app.kubernetes.io/name: berth}", "spec: "+podSpec("", requests("memory: 64Mi"))),
		}, says: patterns{`toleration`}, never: patterns{`"schedulerName":"berth"`}},
		{name: "a supposed loss cuts nothing", command: "simulate --without-node w1", objects: []string{workers(2), large.String(), large.revision("new", "w1", "w2")},
			says: patterns{`Add a node`}, never: patterns{`Recreate|Lower|lower`}},
	})
}

// TestNoChangeOfAFixCanBeLeftOut gives a pod some faults, each of which keeps it off every node and has its own kinds of remedy.
// There is always an empty worker, so a fix needs one step for each fault, and no other.
func TestNoChangeOfAFixCanBeLeftOut(t *testing.T) {
	random, longest := rand.New(rand.NewPCG(25, 0)), 0
	for range 30 {
		nodeSpec, podFields, container, faults := "", "", requests("cpu: 500m"), 0
		fault := func(apply func()) {
			if random.IntN(2) == 0 {
				apply()
				faults++
			}
		}
		fault(func() { nodeSpec = taint("team") })
		fault(func() { podFields += "nodeSelector: {disk: nmve}, " })
		fault(func() { container = requests("cpu: '500'") })
		fault(func() { podFields += "schedulerName: default-schedule, " })
		objects := []string{web(podFields, container)}
		for i, used := range random.Perm(3) {
			name := fmt.Sprint("w", i)
			if objects = append(objects, node("name: "+name+", labels: {disk: nvme}", nodeSpec)); used > 0 {
				objects = append(objects, hog(name, fmt.Sprint(3500+150*used, "m")))
			}
		}
		got, _ := run(t, "explain -A -o json -f -", documents(objects...))
		var report struct{ Explanations []explain.Explanation }
		if err := json.Unmarshal([]byte(got), &report); err != nil || len(report.Explanations) != 1 {
			t.Fatalf("%v in:\n%s", err, got)
		}
		fixes := report.Explanations[0].Fixes
		if (len(fixes) == 0) != (faults == 0) || slices.ContainsFunc(fixes, func(f explain.Fix) bool { return len(f.Kinds) != faults }) {
			t.Errorf("for %d faults:\n%s", faults, got)
		}
		longest = max(longest, faults)
	}
	if longest < 3 {
		t.Errorf("no pod had more than %d faults", longest)
	}
}

func TestCheck(t *testing.T) {
	pair, single, writer := deployment(2, "", ""), deployment(1, "", ""), deployment(1, mounts("data"), "")
	tight, lone := deployment(1, "", requests("cpu: 3")), app{kind: "StatefulSet", name: "db"}
	budget := object("policy/v1", "PodDisruptionBudget", "name: keep", "spec: {selector: {matchLabels: {app: web}}}, status: {expectedPods: 2, currentHealthy: 2, desiredHealthy: 2}")
	gpu := sized("name: gpu", "", "allocatable: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 1}")
	cases := []situation{
		{name: "sound", fine: true, objects: []string{workers(2), pair.String(), pair.revision("new", "w1", "w2"), pod("name: ci", "1", "nodeName: w1, restartPolicy: Never")},
			says: patterns{`Nothing needs acting on`}, never: patterns{`web|ci\b`}},
		{name: "one replica", fine: true, objects: []string{workers(2), single.String(), single.revision("new", "w1")}, says: patterns{`Worth knowing.*only one replica, default/web`}},
		{name: "replicas together", objects: []string{workers(2), pair.String(), pair.revision("new", "w1", "w1")}, says: patterns{`default/web has all its 2 replicas on w1`, `berth rebalance`}},
		{name: "a StatefulSet", objects: []string{workers(2), lone.String(), lone.pods("w1")}, says: patterns{`default/db can't start elsewhere until you delete the Node`}},
		{name: "a budget", objects: []string{workers(2), pair.String(), pair.revision("new", "w1", "w2"), budget}, says: patterns{`kubectl drain of w1 and w2 would hang on disruption budget default/keep`}},
		{name: "a volume for one node", objects: []string{workers(2), disk(csiSource), writer.String(), writer.revision("new", "w1")}, says: patterns{`next rollout of default/web can hang.*ReadWriteOnce`}},
		{name: "no room to surge", objects: []string{workers(1), tight.String(), tight.revision("new", "w1")}, says: patterns{`next rollout of default/web can hang.*CPU: needs 3`}},
		{name: "a GPU node", fine: true, objects: []string{workers(1), gpu, pair.String(), pair.revision("new", "w1", "gpu")}, says: patterns{`gpu has GPUs, and its room goes to default/web`}},
		{name: "what Berth would gain", objects: []string{master, web("", requests("memory: 64Mi"))},
			says: patterns{`default/web has 1 pod that can't start.*explain deployment/web -n default.*Berth would start 1 Pending pod.*could lend`}},
	}
	for i := range cases {
		cases[i].command = "check"
	}
	checkSituations(t, cases)
}

func TestMovePlan(t *testing.T) {
	const back, in = "move --to default-scheduler -A", "move --to berth -A"
	guest, stock := deployment(1, "schedulerName: berth", requests("memory: 64Mi")), deployment(2, "", "")
	stock.metadata = "labels: {app.kubernetes.io/managed-by: Helm}"
	cronJob := object("batch/v1", "CronJob", "name: backup", "spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: "+
		podSpec("restartPolicy: Never, schedulerName: berth", requests("memory: 64Mi"))+"}}}}")
	system := app{kind: "Deployment", name: "dns", metadata: "namespace: kube-system"}
	onHost := deployment(1, "volumes: [{name: data, hostPath: {path: /data}}]", "")
	large, halfMoved := deployment(1, "schedulerName: berth", requests("cpu: 3")), deployment(1, "", requests("cpu: 3"))
	only := object("v1", "Pod", "name: kube-scheduler-master, namespace: kube-system, labels: {component: kube-scheduler}",
		"spec: {nodeName: master, containers: [{name: kube-scheduler, image: localhost/berth}]}")
	// A policy gave this Deployment's pod to Berth, and left its ReplicaSet as it was.
	released := deployment(1, "schedulerName: default-scheduler", "")
	replicaSet, itsPod, _ := strings.Cut(released.revision("new", "w1"), "kind: Pod")
	optedIn := replicaSet + "kind: Pod" + strings.Replace(itsPod, "default-scheduler", "berth", 1)
	applied := func(fields string) app {
		helm := guest
		helm.metadata = `labels: {app.kubernetes.io/managed-by: Helm}, managedFields: [{manager: helm, operation: Apply, fieldsV1: {"f:spec": {"f:template": {"f:spec": ` + fields + `}}}}]`
		return helm
	}
	checkSituations(t, []situation{
		{name: "in", command: in, fine: true, objects: []string{workers(2), stock.String(), stock.revision("new", "w1", "w2"), system.String()},
			says: patterns{`deployment/web +its pods restart`, `managed by Helm`, `1 workload would move`}, never: patterns{`dns`}},
		{name: "an idle CronJob", command: back, fine: true, objects: []string{workers(1), cronJob}, says: patterns{`cronjob/backup +its next pods go to default-scheduler`}},
		{name: "a guest would be stranded", command: back, objects: []string{master, guest.String(), guest.revision("new", "master")}, says: patterns{`Stays: default/deployment/web: a pod would be left Pending`}},
		{name: "not where Berth is the only scheduler", command: back, fine: true, objects: []string{master, only, guest.String(), guest.revision("new", "master")},
			says: patterns{`deployment/web +its pods restart on master`}},
		{name: "its namespace was released", command: back, objects: []string{workers(1), released.String(), optedIn},
			says: patterns{`its pods still have the old scheduler, until they next restart`}, never: patterns{`patch`}},
		{name: "so would its next pod", command: back, objects: []string{master, cronJob}, says: patterns{`its next pod would be left Pending`}},
		{name: "a bare pod", command: in, objects: []string{workers(1), hog("w1", "1")}, says: patterns{`a pod's scheduler is fixed`}},
		{name: "one line for a reason", command: in, objects: []string{workers(2), hog("w1", "1"), hog("w2", "1")}, says: patterns{`Stay: default/pod/\S+ and default/pod/\S+\. For the first`}},
		{name: "a hostPath", command: in, objects: []string{workers(2), onHost.String(), onHost.revision("new", "w1")}, says: patterns{`lose the data in volume data: --delete-local-data`}},
		{name: "with the flag", command: in + " --delete-local-data", fine: true, objects: []string{workers(2), onHost.String(), onHost.revision("new", "w1")},
			says: patterns{`Caution: default/web restarts, and it would lose the data`}},
		{name: "a hostPath on the only node", command: in, fine: true, objects: []string{workers(1), onHost.String(), onHost.revision("new", "w1")}, says: patterns{`restart on w1`}},
		{name: "no room for a second", command: back, objects: []string{workers(1), large.String(), large.revision("new", "w1")},
			says: patterns{`no room for a new pod beside the old`, `patch deployment/web .*"maxUnavailable":1`, `is then down`}},
		{name: "a rollout that hangs", command: back, objects: []string{workers(1), halfMoved.String(), large.revision("old", "w1"), halfMoved.revision("new", "")},
			says: patterns{`no room for a new pod beside the old`}},
		{name: "Helm applied the field", command: back, objects: []string{workers(2), applied(`{"f:schedulerName": {}}`).String(), guest.revision("new", "w1")},
			says: patterns{`helm sets its schedulerName`}},
		{name: "Helm applied only others", command: back, fine: true, objects: []string{workers(2), applied(`{"f:hostname": {}}`).String(), guest.revision("new", "w1")},
			says: patterns{`1 workload would move`}, never: patterns{`(?i)helm`}},
	})
}

func TestLiftedTaints(t *testing.T) {
	logs, guest := app{kind: "DaemonSet", name: "logs"}, pod("name: guest", "100m", "schedulerName: berth, nodeName: master")
	cluster := []string{workers(1), master, logs.String(), logs.pods("w1")}
	checkSituations(t, []situation{
		{name: "audit names a DaemonSet", command: "audit", objects: append(cluster, guest), says: patterns{`DaemonSet default/logs does not tolerate .* keeps it off master`}},
		{name: "and so does explain", command: "explain ds/logs", fine: true, objects: append(cluster, guest), says: patterns{`keeps it off master`, `patch daemonset/logs`}},
		{name: "only where Berth has put pods", command: "explain ds/logs", fine: true, objects: cluster, says: patterns{`no Pending pod`}, never: patterns{`master`}},
		{name: "a toleration that never came", command: "audit", objects: []string{
			workers(1), master, exported("guest", "schedulerName: berth, nodeName: master", "conditions: [{type: PodScheduled, status: 'True'}]"),
		}, says: patterns{`MissingToleration`}},
	})
}
