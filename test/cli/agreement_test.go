package cli_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

type dice struct{ *rand.Rand }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// maybe returns the field one time in n.
func (d dice) maybe(n int, field string) string {
	if d.IntN(n) == 0 {
		return field + ", "
	}
	return ""
}

func (d dice) node(name string) string {
	labels := "zone: " + d.pick("a", "b") + ", " + d.maybe(2, "disk: ssd") + d.maybe(3, "pool: "+d.pick("red", "blue"))
	taints := d.maybe(5, "{key: "+d.pick("dedicated, value: red", "dedicated, value: gpu", "slow")+", effect: "+d.pick("NoSchedule", "NoSchedule", "PreferNoSchedule")+"}")
	if d.IntN(3) == 0 {
		labels += `node-role.kubernetes.io/control-plane: ""`
		taints += d.pick("", "{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}")
	}
	return node(name, "labels: {"+labels+"}", "taints: ["+taints+"], "+d.maybe(3, "podCIDR: 10.0.0.0/30")+d.maybe(8, "unschedulable: true"))
}

func (d dice) pod(name, scheduler string) string {
	app := d.pick("web", "db")
	term := "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: " + d.pick("web", "db") + "}}}]}"
	spec := "schedulerName: " + scheduler + ", schedulingGates: [{name: test}], " +
		d.maybe(4, "nodeSelector: {disk: ssd}") + d.maybe(8, "hostNetwork: true") + d.maybe(6, spread("zone", app)) +
		d.maybe(6, "affinity: {"+d.pick("podAffinity", "podAntiAffinity")+": "+term+"}") +
		d.maybe(3, "tolerations: [{"+d.pick("operator: Exists", "key: dedicated, value: gpu", "key: dedicated, operator: Exists", "key: slow")+"}]")
	container := fmt.Sprintf("resources: {requests: {cpu: %dm, memory: %dMi}, %s}, ", d.IntN(6)*500, d.IntN(4)*1000, d.maybe(4, "limits: {memory: 5Gi}")) +
		d.maybe(6, "securityContext: {privileged: true}") + d.maybe(6, "ports: [{containerPort: 80, hostPort: 80}]")
	return strings.Replace(pod(name, spec, container), "{app: "+name+"}", "{app: "+app+"}", 1)
}

// TestExplainAgreesWithTheSchedulers holds each pod at a gate while explain says which nodes would take it, then
// lets the running scheduler have it.
func TestExplainAgreesWithTheSchedulers(t *testing.T) {
	const seeds, podsEach = 6, 16
	config, err := schedconfig.Default()
	if err != nil {
		t.Fatal(err)
	}
	stock, err := schedconfig.Stock()
	if err != nil {
		t.Fatal(err)
	}
	cluster := sandboxtest.Start(t, sandbox.Options{PoolCRD: true})
	fates := map[string]int{}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l, d := lab{t, cluster}, dice{rand.New(rand.NewPCG(seed, 0))}
			defer l.clear("red", "plain")
			objects := []string{"{apiVersion: v1, kind: Namespace, metadata: {name: red, labels: {team: red}}}", "{apiVersion: v1, kind: Namespace, metadata: {name: plain}}"}
			for _, name := range []string{"red", "blue"} {
				objects = append(objects, pool(name, fmt.Sprintf("members: [{namespaceSelector: {matchLabels: {team: %s}}}], placement: %s, outsiders: %s",
					name, d.pick("Preferred", "Preferred", "Required"), d.pick("Refuse", "LastResort"))))
			}
			for i := range 3 + d.IntN(4) {
				objects = append(objects, d.node(fmt.Sprint("n", i)))
			}
			l.create("", objects...)

			// One scheduler runs at a time, and starts after the cluster is made, so that it is never behind.
			for _, scheduler := range []string{v1.DefaultSchedulerName, "berth"} {
				running := config
				if scheduler == v1.DefaultSchedulerName {
					running = stock
				}
				stop := cluster.StartScheduler(running)
				for i := range podsEach / 2 {
					namespace, name := d.pick("red", "plain"), fmt.Sprint(scheduler, "-", i)
					l.create(namespace, d.pod(name, scheduler))
					fates[fmt.Sprint(scheduler, " bound: ", l.agree(namespace, name))]++
				}
				expect.Must(l.T, stop())
			}
		})
	}
	t.Log(fates)
	if len(fates) != 4 {
		t.Errorf("each scheduler should have both bound and refused pods, but the fates were %v", fates)
	}
}

// agree reports whether the pod was bound, and deletes it if not.
func (l lab) agree(namespace, name string) bool {
	x := l.explain(name, "-n", namespace)[0]
	var fitting []string
	for _, group := range x.Nodes {
		if len(group.Reasons) == 0 {
			fitting = append(fitting, group.Names...)
		}
	}

	pods := l.Client.CoreV1().Pods(namespace)
	pod, err := pods.Get(l.Context(), name, metav1.GetOptions{})
	expect.Must(l.T, err)
	pod.Spec.SchedulingGates = nil
	_, err = pods.Update(l.Context(), pod, metav1.UpdateOptions{})
	expect.Must(l.T, err)
	expect.Eventually(l.T, func() error {
		pod, err = pods.Get(l.Context(), name, metav1.GetOptions{})
		expect.Must(l.T, err)
		if pod.Spec.NodeName == "" && pod.Status.Conditions[0].Reason != v1.PodReasonUnschedulable {
			return errors.New("the scheduler has not tried " + name)
		}
		return nil
	})

	if pod.Spec.NodeName != "" {
		if !slices.Contains(fitting, pod.Spec.NodeName) {
			l.Errorf("%s was bound to %s, but explain said %+v", name, pod.Spec.NodeName, x.Nodes)
		}
		return true
	}
	x = l.explain(name, "-n", namespace)[0]
	for _, proved := range x.Fixes {
		for _, change := range proved.Changes {
			if change.Kind == "Node" && strings.Contains(string(change.Patch), "taints") {
				l.Errorf("a fix changes a node's taints: %s", change.Command)
			}
		}
	}
	verdict := x.Verdict
	if len(fitting) > 0 || (verdict != explain.NotNow && verdict != explain.Never) {
		l.Errorf("%s was refused (%s), but explain said %s, and that it fits on %v", name, pod.Status.Conditions[0].Message, verdict, fitting)
	}
	expect.Must(l.T, pods.Delete(l.Context(), name, atOnce))
	return false
}
