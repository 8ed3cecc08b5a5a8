package kubectl

import (
	"fmt"
	"strings"
	"testing"
)

// berthInstalled is Berth's Deployment, with a Ready pod.
const berthInstalled = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: berth-scheduler, namespace: berth-system, uid: u,
  labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: scheduler}}, spec: {replicas: 0}, status: {availableReplicas: 1}}`

func guardOn(node, ready string) string {
	return object("v1", "Pod", "name: berth-guard-"+node+", namespace: kube-system, labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: guard}",
		fmt.Sprintf("spec: %s, status: {phase: Running, conditions: [{type: Ready, status: %q}]}", podSpec("nodeName: "+node, ""), ready))
}

func TestGuards(t *testing.T) {
	closed, waiting := node("name: w", "unschedulable: true"), pod("name: p", "1", "schedulerName: berth")
	rogue := func(status string) string {
		return documents(object("v1", "Pod", "name: rogue", "spec: "+podSpec("nodeName: master", "")+", status: {phase: Running, containerStatuses: [{name: main, "+status+"}]}"),
			object("v1", "Event", "name: e", "involvedObject: {kind: Pod, name: rogue}, type: Warning, reason: MemoryCapped, message: Capped at 908Mi"))
	}
	killed := rogue("lastState: {terminated: {exitCode: 137, reason: OOMKilled}}")
	snapshot, _ := run(t, "snapshot -f -", documents(master, killed))
	checkSituations(t, []situation{
		{name: "not installed", fine: true, objects: []string{closed, master, waiting}, says: patterns{`fits on master`}},
		{name: "not installed, no alarm", command: "audit", fine: true, objects: []string{closed, master}, says: patterns{`No findings`}},
		{name: "guarded", fine: true, objects: []string{berthInstalled, closed, master, guardOn("master", "True"), waiting}, says: patterns{`fits on master`}},
		{name: "unguarded", objects: []string{berthInstalled, closed, master, waiting}, says: patterns{`has no Ready berth-guard`, `Give each container a memory limit`}},
		{name: "check names the master", command: "check", objects: []string{berthInstalled, master}, says: patterns{`master has no berth-guard`}},
		{name: "audit points to a guard that is not Ready", command: "audit", objects: []string{berthInstalled, master, guardOn("master", "False")},
			says: patterns{`berth-guard is not Ready on master`, `kubectl describe pod/berth-guard-master -n kube-system`}},
		{name: "nodes", command: "nodes", fine: true, objects: []string{master, strings.Replace(master, "name: master", "name: other", 1), guardOn("master", "True")},
			says: patterns{`master +control-plane,guarded`, `other +control-plane,unguarded`}},
		{name: "a stopped pod", objects: []string{master, killed}, says: patterns{`default/rogue .*was stopped by berth-guard`, `Capped at 908Mi`, `raise its memory request`}},
		{name: "one that can't start again", objects: []string{master, rogue("lastState: {terminated: {exitCode: 128, reason: StartError}}")}, says: patterns{`was stopped by berth-guard`}},
		{name: "a stopped pod in check", command: "check", objects: []string{master, killed}, says: patterns{`default/rogue has 1 pod that berth-guard stopped`}},
		{name: "a stopped pod in a snapshot", objects: []string{snapshot}, says: patterns{`was stopped by berth-guard`}},
		{name: "a capped pod that ran on", command: "check", fine: true, objects: []string{master, rogue("")}, says: patterns{`Nothing needs acting on`}},
	})
}

func TestClusterWithNoWorkers(t *testing.T) {
	server := func(name string) string {
		return node("name: "+name+", labels: {node-role.kubernetes.io/control-plane: 'true'}", "")
	}
	hub := deployment(2, "schedulerName: berth, hostNetwork: true, volumes: [{name: v, hostPath: {path: /data}}]", "")
	checkSituations(t, []situation{
		{name: "pods that state nothing", fine: true, objects: []string{server("a"), deployment(110, "schedulerName: berth", "").String()}, says: patterns{`fits on a\.`}},
		{name: "pods that use the host", fine: true, objects: []string{server("a"), hub.String()}, says: patterns{`fits on a\.`}},
		{name: "neither they nor a missing taint is a finding", command: "audit", fine: true, objects: []string{server("a"), server("b"), hub.String(), hub.revision("new", "a", "b")},
			says: patterns{`No findings`}},
	})
}
