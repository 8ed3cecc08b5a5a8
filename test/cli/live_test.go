package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

// liveConfig has a second profile for the one fix that the defaults never call for.
const liveConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: berth
  pluginConfig: [{name: ControlPlaneHeadroom, args: {capMemory: Never}}]
- schedulerName: strict
  pluginConfig: [{name: ControlPlaneHeadroom, args: {requireMemoryLimit: true}}]
`

// installation shows the config as the chart does. The scheduler itself runs in the test's process.
var installation = []string{
	fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: berth-scheduler, namespace: berth-system}, data: {config.yaml: %q}}`, liveConfig),
	`{apiVersion: apps/v1, kind: Deployment, metadata: {name: berth-scheduler, namespace: berth-system,
  labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: scheduler}}, spec: {replicas: 0, selector: {matchLabels: {app: berth}},
  template: {metadata: {labels: {app: berth}}, spec: {containers: [{name: main, image: berth}], volumes: [{name: config, configMap: {name: berth-scheduler}}]}}}}`,
	lease("2200"),
}

func lease(year string) string {
	return `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: berth-scheduler, namespace: kube-system},
  spec: {holderIdentity: test, renewTime: "` + year + `-01-01T00:00:00.000000Z"}}`
}

func TestLive(t *testing.T) {
	config, err := schedconfig.Parse("the test's config", []byte(liveConfig))
	if err != nil {
		t.Fatal(err)
	}
	cluster := sandboxtest.Start(t, sandbox.Options{Controllers: true, Kubelet: true, PoolCRD: true})
	sandboxtest.StartStock(t, cluster)
	cluster.StartScheduler(config)
	lab{t, cluster}.create("", installation...)
	for _, test := range []struct {
		name string
		run  func(lab)
	}{
		{"fixes", testFixes}, {"rollouts", testRollouts}, {"dry run", testDryRunComesFirst},
		{"rebalance", testRebalance}, {"move", testMove}, {"room", testRoom}, {"drain", testDrain}, {"audit", testAudit}, {"snapshot", testSnapshot}, {"rbac", testRBAC}, {"stopped", testStopped},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(lab{t, cluster}) })
	}
}

// awaitRunning waits until the namespace has that many Running pods on each node, and no others.
func (l lab) awaitRunning(namespace string, want map[string]int) {
	l.Helper()
	expect.Eventually(l.T, func() error {
		got := map[string]int{}
		for _, pod := range l.pods(namespace) {
			if pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil {
				got[pod.Spec.NodeName]++
			} else {
				got["not running"]++
			}
		}
		if !cmp.Equal(got, want) {
			return fmt.Errorf("the pods are %v, want %v", got, want)
		}
		return nil
	})
}

func budget(app string, minAvailable int) string {
	return fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s, namespace: $NS},
  spec: {minAvailable: %d, selector: {matchLabels: {app: %[1]s}}}}`, app, minAvailable)
}

func testRebalance(l lab) {
	const ns, berth = "rebalance", "schedulerName: berth"
	const prefersMaster = `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
  {weight: 100, preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}}]}}`
	defer l.clear(ns)
	l.create(ns, node("master", masterLabel, masterTaint),
		controller("Deployment", "web", 3, berth, ""), budget("web", 2),
		controller("StatefulSet", "db", 1, berth, ""),
		controller("Deployment", "guarded", 1, berth, ""), budget("guarded", 1),
		controller("Deployment", "scratch", 1, berth+", volumes: [{name: tmp, emptyDir: {}}]", ""),
		controller("Deployment", "stock", 1, "tolerations: [{operator: Exists}], "+prefersMaster, ""),
		pod("bare", berth, ""))
	l.awaitRunning(ns, map[string]int{"master": 8})
	if plan := report[rebalance.Result](l, "rebalance"); len(plan.Moves) > 0 || plan.Waiting != 0 {
		l.Fatalf("with nowhere to go, the plan is %+v", plan)
	}

	l.create(ns, node("worker", "", ""))
	expect.Eventually(l.T, func() error {
		plan := report[rebalance.Result](l, "rebalance")
		var got []string
		for _, move := range slices.Concat(plan.Moves, plan.Spared) {
			app, _, _ := strings.Cut(move.Name, "-")
			got = append(got, app+": "+move.Obstacle)
		}
		want := []string{
			"guarded: ", "web: ", "web: ", "web: ",
			"bare: no controller would recreate it",
			"db: it is the only replica of statefulset/db, which is down until a replacement is available: --allow-downtime allows that",
			"scratch: it would lose the data in volume tmp: --delete-local-data allows that",
			"stock: default-scheduler could put it back: set schedulerName: berth in its template",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("the plan (-want +got):\n%s", diff)
		}
		return nil
	})
	l.awaitRunning(ns, map[string]int{"master": 8})

	out := l.run("rebalance", "--apply", "--timeout=1m")
	if out.code != 0 || !strings.Contains(out.stdout, "Moved 4 pods.") || !strings.Contains(out.stderr, "[4/4] evicting") {
		l.Fatalf("the first run gave %+v", out)
	}
	l.awaitRunning(ns, map[string]int{"master": 4, "worker": 4})
	if again := report[rebalance.Result](l, "rebalance", "--apply"); len(again.Moves) > 0 {
		l.Errorf("a second run moved %+v", again.Moves)
	}
	if told := report[rebalance.Result](l, "rebalance", "--apply", "--delete-local-data"); len(told.Moves) != 1 {
		l.Errorf("with --delete-local-data it moved %+v, want the scratch pod", told.Moves)
	}

	// Told that addresses don't count, it plans a move that the running scheduler won't make. It must not try twice.
	l.clear(ns)
	l.create(ns, node("master", masterLabel, masterTaint), node("full", "", "podCIDR: 10.0.0.0/31"), controller("Deployment", "api", 1, berth, "resources: {requests: {memory: 64Mi}}"))
	l.awaitRunning(ns, map[string]int{"master": 1})
	wrong := filepath.Join(l.TempDir(), "config.yaml")
	expect.Must(l.T, os.WriteFile(wrong, []byte(strings.Replace(liveConfig, "pluginConfig: [", "pluginConfig: [{name: PodCIDR, args: {ipam: Disabled}}, ", 1)), 0o600))
	if out := l.run("rebalance", "--apply", "--config", wrong); out.code != 1 || !strings.Contains(out.stdout, "Stopped after moving 1 pod:") {
		l.Errorf("with the wrong config: %+v", out)
	}
}

func testMove(l lab) {
	const ns = "move"
	defer l.clear(ns)
	l.create(ns, node("master", masterLabel, masterTaint), node("worker", "", ""),
		controller("Deployment", "web", 2, "", ""), controller("StatefulSet", "db", 1, "", ""), controller("Deployment", "idle", 0, "", ""),
		controller("Deployment", "guest", 1, "schedulerName: berth, nodeSelector: {node-role.kubernetes.io/control-plane: ''}", "resources: {limits: {memory: 64Mi}}"))
	awaitBerths := func(want int) {
		l.Helper()
		l.awaitRunning(ns, map[string]int{"master": 1, "worker": 3})
		if got := slices.DeleteFunc(l.pods(ns), func(pod v1.Pod) bool { return pod.Spec.SchedulerName != "berth" }); len(got) != want {
			l.Fatalf("%d pods are Berth's, want %d", len(got), want)
		}
	}
	awaitBerths(1)
	l.settle()
	if plan := report[move.Result](l, "move", "--to", "berth", "-n", ns); len(plan.Steps) != 3 || len(plan.Stays) > 0 {
		l.Fatalf("the plan is %+v", plan)
	}
	awaitBerths(1)
	if out := l.run("move", "--to", "berth", "-n", ns, "--apply", "--timeout=1m"); out.code != 0 {
		l.Fatalf("moving in gave %+v", out)
	}
	awaitBerths(4)
	l.settle()
	if back := report[move.Result](l, "move", "--to", "default-scheduler", "-n", ns, "--apply", "--timeout=1m"); len(back.Steps) != 3 || len(back.Stays) != 1 || back.Stopped != "" {
		l.Fatalf("moving back gave %+v, want only the guest to stay", back)
	}
	awaitBerths(1)
}

func testAudit(l lab) {
	const ns = "audit"
	defer l.clear(ns)
	l.create(ns, node("master", masterLabel, ""),
		controller("Deployment", "greedy", 1, "", `resources: {requests: {cpu: "3"}}`), pod("shell", "", "securityContext: {privileged: true}"))
	l.awaitRunning(ns, map[string]int{"master": 2})
	l.create(ns, node("worker", "", ""), node("reserved", "labels: {pool: empty}", ""), node("spare", "labels: {pool: search}", ""),
		pool("empty", ""), pool("saerch", ""), pod("squatter", "nodeName: reserved", ""))
	l.awaitRunning(ns, map[string]int{"master": 2, "reserved": 1})

	var checks []string
	expect.Eventually(l.T, func() error {
		findings := report[struct{ Findings []audit.Finding }](l, "audit").Findings
		for _, finding := range findings {
			checks = append(checks, finding.Check)
			for _, change := range finding.Changes {
				l.apply(change)
			}
		}
		if len(findings) > 0 {
			return fmt.Errorf("still found %+v", findings)
		}
		return nil
	})
	want := []string{"UntaintedControlPlane", "OverHeadroom", "UnsafeGuest", "UntaintedPoolNode", "OutsiderInPool", "EmptyPool"}
	if diff := cmp.Diff(want, checks[:min(len(checks), len(want))]); diff != "" {
		l.Errorf("the first audit (-want +got):\n%s", diff)
	}
}

func testSnapshot(l lab) {
	const ns = "snapshot"
	defer l.clear(ns)
	secrets := `command: [hunter2], env: [{name: PASSWORD, value: hunter2}], readinessProbe: {httpGet: {host: 192.0.2.1, port: 80, path: /hunter2}}`
	// The node has a name of its own, since one whose CNI has run out stays closed for five minutes.
	l.create(ns, node("master", masterLabel+", annotations: {note: hunter2}", masterTaint), node("small", "", "podCIDR: 10.0.0.0/30"),
		controller("Deployment", "web", 2, "schedulerName: strict", secrets))
	l.awaitRunning(ns, map[string]int{"small": 1, "not running": 1})

	for _, format := range []string{"yaml", "json"} {
		taken := l.run("snapshot", "-o", format)
		if taken.code != 0 || strings.Contains(taken.stdout, "hunter2") {
			l.Fatalf("the snapshot failed, or holds a secret: %+v", taken)
		}
		file := filepath.Join(l.TempDir(), "snapshot."+format)
		expect.Must(l.T, os.WriteFile(file, []byte(taken.stdout), 0o600))
		for _, command := range []string{"explain -A", "nodes", "pools", "audit", "rebalance", "simulate --without-node small"} {
			live, replayed := l.run(strings.Fields(command)...), l.run(append(strings.Fields(command), "-f", file)...)
			if live.code == 2 || live != replayed {
				l.Errorf("%s differs:\nlive: %+v\nfrom the snapshot: %+v", command, live, replayed)
			}
		}
	}
	out := l.run("explain", "-A")
	if out.stderr != "" || !strings.Contains(out.stdout, "requireMemoryLimit: true") {
		l.Errorf("explain did not quietly use the installed config: %+v", out)
	}
}

func testRBAC(l lab) {
	const ns = "rbac"
	defer l.clear(ns)
	grant := func(kind, rules string) []string {
		return []string{
			fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: dev, namespace: $NS}, rules: [%s]}`, kind, rules),
			fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %sBinding, metadata: {name: dev, namespace: $NS},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[1]s, name: dev}, subjects: [{kind: User, name: dev}]}`, kind),
		}
	}
	l.create(ns, append(grant("Role", `{apiGroups: [""], resources: [pods], verbs: [list]}`),
		node("worker", "", ""), pod("big", "", `resources: {requests: {cpu: "9"}}`))...)
	dev, err := l.User("dev")
	expect.Must(l.T, err)
	if out := l.runAs(dev, "explain", "-n", ns); out.code != 2 || !strings.Contains(out.stderr, "no answer is possible without the nodes") {
		l.Errorf("with no nodes to see: %+v", out)
	}

	l.create(ns, strings.ReplaceAll(strings.Join(grant("ClusterRole", `{apiGroups: [""], resources: [nodes], verbs: [list]}`), "\n---\n"), ", namespace: $NS", ""))
	expect.Eventually(l.T, func() error {
		out := l.runAs(dev, "explain", "-n", ns)
		for _, want := range []string{
			"CPU: needs 9; the node has 4 in all",
			"you may read pods only in namespace rbac, so nodes look emptier than they are",
			"you may not list dedicatedpools.berth.dev, so only pools formed by taints are counted",
		} {
			// Cilium is not installed, so nothing of it is hidden.
			if all := out.stdout + out.stderr; out.code != 1 || !strings.Contains(all, want) || strings.Contains(all, "cilium") {
				return fmt.Errorf("want %q in %+v", want, out)
			}
		}
		return nil
	})
	if out := l.runAs(dev, "rebalance", "--apply", "-n", ns); out.code != 2 || !strings.Contains(out.stderr, "could not be read, so nothing is moved") {
		l.Errorf("rebalance --apply went ahead half blind: %+v", out)
	}
}

func testStopped(l lab) {
	const ns = "stopped"
	defer l.clear(ns)
	l.create(ns, lease("2020"), pod("waiting", "schedulerName: berth", ""))
	if out := l.run("explain", "-n", ns); out.code != 1 || !strings.Contains(out.stdout, "Berth is not running") {
		l.Errorf("with the lease long expired: %+v", out)
	}
}
