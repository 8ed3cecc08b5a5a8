// Package check gathers the state of the nodes, and what simulate, explain, audit and drain find, into one list: worst first, and each
// cause once.
package check

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Kind is a sort of item.
type Kind string

// The values of Kind.
const (
	Scheduler       Kind = "Scheduler"
	Node            Kind = "Node"
	PastTaint       Kind = "PastTaint"
	Stuck           Kind = "Stuck"
	StaysDown       Kind = "StaysDown"
	Audit           Kind = "Audit"
	SharesNode      Kind = "SharesNode"
	DrainHangs      Kind = "DrainHangs"
	RolloutDeadlock Kind = "RolloutDeadlock"
	IdleGPU         Kind = "IdleGPU"
	Interrupted     Kind = "Interrupted"
	Gain            Kind = "Gain"
)

var worstFirst = []Kind{Scheduler, Node, PastTaint, Stuck, StaysDown, Audit, SharesNode, DrainHangs, RolloutDeadlock, IdleGPU, Interrupted, Gain}

// Item is one line of the answer.
type Item struct {
	Kind Kind `json:"kind"`
	// NeedsAction is unset for what is only worth knowing.
	NeedsAction bool   `json:"needsAction"`
	Text        string `json:"text"`
	// Command tells more.
	Command string `json:"command"`
}

type checker struct {
	*simulator.Scheduler
	kubectl fix.Kubectl
	items   []Item
}

func (c *checker) add(kind Kind, command, format string, args ...any) {
	c.items = append(c.items, Item{kind, slices.Index(worstFirst, kind) < slices.Index(worstFirst, IdleGPU), fmt.Sprintf(format, args...), command})
}

// Run checks the scheduler's cluster, and leaves it changed.
func Run(s *simulator.Scheduler, kubectl fix.Kubectl) []Item {
	c := &checker{Scheduler: s, kubectl: kubectl, items: []Item{}}
	for _, alike := range text.GroupBy(audit.Find(s, kubectl, func(f plugin.Finding) bool { return f.Severity < plugin.BreaksPolicy }), func(f plugin.Finding) string { return f.Check }) {
		if len(alike) > 1 {
			alike[0].Text += fmt.Sprintf(" (and %d more like it)", len(alike)-1)
		}
		c.add(Audit, kubectl.Berth("audit"), "%s", alike[0].Text)
	}
	c.pastTaints()
	c.stuck(c.nodes(c.schedulers(c.stuckWorkloads())))
	c.gains()
	c.deadlocks()
	c.idleGPUs()
	c.drains(c.losses())
	slices.SortStableFunc(c.items, func(a, b Item) int { return slices.Index(worstFirst, a.Kind) - slices.Index(worstFirst, b.Kind) })
	return c.items
}

// workloadOf names the pod's workload as namespace/name.
func (c *checker) workloadOf(pod *v1.Pod) string {
	return cluster.NameOf(workload.Owner(c.State, pod)).String()
}

// distinct lists the names, each once.
func distinct(names []string) string {
	return text.ListUpTo(namesShown, slices.Compact(slices.Sorted(slices.Values(names))))
}

// namesShown is how many of the workloads that share a cause are named.
const namesShown = 6

// likewise names all but the first of the workloads that share a cause.
func likewise(names []string) string {
	if len(names) < 2 {
		return ""
	}
	return ". The same goes for " + text.ListUpTo(namesShown, names[1:])
}

// named turns a reference such as deployment/web into namespace/web.
func named(namespace, ref string) string {
	_, name, _ := strings.Cut(ref, "/")
	return namespace + "/" + name
}

// gains has Berth try the pods that kube-scheduler has left waiting.
func (c *checker) gains() {
	trial := c.Try()
	var started []string
	for _, pod := range cluster.Where(c.State, func(pod *v1.Pod) bool { return workload.Waiting(pod) && simulate.MayMoveToBerth(c.Scheduler, pod) }) {
		if c.Place(workload.Edited(pod, workload.UseScheduler(c.Berth.Name))).Node != "" {
			started = append(started, c.workloadOf(pod))
		}
	}
	if trial.Undo(); len(started) > 0 {
		c.add(Gain, c.kubectl.Berth("simulate", "--compare"), "Berth would start %s, of %s", text.Count(len(started), "Pending pod"), distinct(started))
	}
	var room rules.Amount
	for _, node := range inventory.Nodes(c.Scheduler) {
		if node.Headroom && len(node.Taints) > 0 {
			room = room.Plus(rules.Amount{MilliCPU: node.MilliCPU.Left, Memory: node.Memory.Left})
		}
	}
	if room.MilliCPU > 0 && room.Memory > 0 {
		c.add(Gain, c.kubectl.Berth("nodes"), "The control plane could lend Berth's pods %s of CPU and %s of memory",
			text.Room(v1.ResourceCPU, room.MilliCPU), text.Room(v1.ResourceMemory, room.Memory))
	}
}

func (c *checker) idleGPUs() {
	// Where every worker has a GPU, the other pods have nowhere else to be.
	if len(cluster.Where(c.State, func(node *v1.Node) bool {
		return !c.ControlPlane.Has(node) && !explain.HasAccelerator(node) && !kube.IsNotReady(node)
	})) == 0 {
		return
	}
	for _, node := range cluster.Where(c.State, explain.HasAccelerator) {
		var names []string
		for _, pod := range c.ForPlugins(c.kubectl.On).MovablePods(c.Node(node.Name)) {
			if !explain.UsesAccelerator(pod) && len(c.Membership(pod).Own) == 0 {
				names = append(names, c.workloadOf(pod))
			}
		}
		if len(names) > 0 {
			c.add(IdleGPU, c.kubectl.Berth("nodes", node.Name), "%s has GPUs, and its room goes to %s, with no use for them", node.Name, distinct(names))
		}
	}
}
