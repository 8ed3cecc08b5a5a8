// Package check gathers what simulate, explain and audit find into one list, by workload and worst first. It decides nothing itself.
package check

import (
	"cmp"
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

var worstFirst = []Kind{Stuck, StaysDown, Audit, SharesNode, DrainHangs, RolloutDeadlock, IdleGPU, Interrupted, Gain}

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

// Run checks the scheduler's cluster, and leaves its Pending pods placed.
func Run(s *simulator.Scheduler, kubectl fix.Kubectl) []Item {
	c := &checker{Scheduler: s, kubectl: kubectl, items: []Item{}}
	for _, f := range audit.Texts(s, kubectl, func(f plugin.Finding) bool { return f.Severity < plugin.BreaksPolicy }) {
		c.add(Audit, kubectl.Berth("audit"), "%s", f)
	}
	c.stuck()
	c.gains()
	c.losses()
	for _, d := range simulate.Deadlocks(s) {
		c.add(RolloutDeadlock, kubectl.Berth("simulate", "--capacity", cluster.Ref(d.Deployment), "-n", d.Deployment.Namespace),
			"The next rollout of %s can hang, as it keeps each old pod until a new one is Ready: %s. Let an old pod go first, as Recreate does",
			named(d.Deployment.Namespace, cluster.Ref(d.Deployment)), d.Why)
	}
	c.idleGPUs()
	slices.SortStableFunc(c.items, func(a, b Item) int { return slices.Index(worstFirst, a.Kind) - slices.Index(worstFirst, b.Kind) })
	return c.items
}

// named turns a reference such as deployment/web into namespace/web.
func named(namespace, ref string) string {
	_, name, _ := strings.Cut(ref, "/")
	return namespace + "/" + name
}

func (c *checker) stuck() {
	explainer := explain.New(c.Scheduler, c.kubectl)
	explainer.NoFixes = true
	var seen []string
	for _, x := range explainer.Explain(cluster.Where(c.State, func(pod *v1.Pod) bool { return explain.IsTroubled(c.State, pod) })) {
		ref := cmp.Or(x.Workload, "pod/"+x.Pods[0])
		if name := named(x.Namespace, ref); x.Verdict.Stuck() && x.Verdict != explain.Gated && !slices.Contains(seen, name) {
			seen = append(seen, name)
			command := c.kubectl.Berth("explain", "-n", x.Namespace)
			if kind, _, _ := strings.Cut(ref, "/"); kind == strings.ToLower(kind) {
				command = c.kubectl.Berth("explain", ref, "-n", x.Namespace)
			}
			if x.Verdict == explain.MemoryCapped {
				c.add(Stuck, command, "%s has %s that berth-guard stopped, to keep memory for the control plane", name, text.Count(len(x.Pods), "pod"))
				continue
			}
			c.add(Stuck, command, "%s has %s that can't start: %s", name, text.Count(len(x.Pods), "pod"), x.Cause())
		}
	}
}

// gains has Berth try the pods that kube-scheduler has left waiting.
func (c *checker) gains() {
	trial := c.Try()
	var started []string
	for _, pod := range cluster.Where(c.State, func(pod *v1.Pod) bool { return workload.Waiting(pod) && simulate.MayMoveToBerth(c.Scheduler, pod) }) {
		if c.Place(workload.Edited(pod, workload.UseScheduler(c.Berth.Name))).Node != "" {
			started = append(started, named(pod.Namespace, cluster.Ref(workload.Owner(c.State, pod))))
		}
	}
	if trial.Undo(); len(started) > 0 {
		c.add(Gain, c.kubectl.Berth("simulate", "--compare"), "Berth would start %s, of %s", text.Count(len(started), "Pending pod"), text.List(slices.Compact(started)))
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

func (c *checker) losses() {
	var interrupted, budgets []string
	hangsOn := map[string][]string{}
	for _, loss := range simulate.EachNode(c.Scheduler) {
		for _, budget := range loss.Budgets {
			if hangsOn[budget] = append(hangsOn[budget], loss.Node); len(hangsOn[budget]) == 1 {
				budgets = append(budgets, budget)
			}
		}
		// With one node, that everything goes down with it is no news.
		if c.NodeCount() == 1 {
			continue
		}
		more, down := c.kubectl.Berth("simulate", "--without-node", loss.Node), map[simulate.Effect][]string{}
		for _, outage := range loss.Outages {
			switch name := named(outage.Namespace, outage.Workload); {
			case outage.Effect == simulate.Interrupted && outage.Replicas > 1:
				c.add(SharesNode, c.kubectl.Berth("rebalance", "-n", outage.Namespace), "%s has all its %d replicas on %s, and is down for some minutes if that fails", name, outage.Replicas, loss.Node)
			case outage.Effect == simulate.Interrupted:
				interrupted = append(interrupted, name)
			default:
				down[outage.Effect] = append(down[outage.Effect], name)
			}
		}
		if names := down[simulate.Down]; len(names) > 0 {
			c.add(StaysDown, more, "If %s fails, %s can't start elsewhere", loss.Node, text.List(names))
		}
		if names := down[simulate.DownUntilDeleted]; len(names) > 0 {
			c.add(StaysDown, more, "If %s fails, %s can't start elsewhere until you delete the Node", loss.Node, text.List(names))
		}
	}
	for _, budget := range budgets {
		c.add(DrainHangs, c.kubectl.Berth("simulate", "--without-node", hangsOn[budget][0]), "A drain of %s would hang on disruption budget %s", text.List(hangsOn[budget]), budget)
	}
	if len(interrupted) > 0 {
		c.add(Interrupted, c.kubectl.Berth("simulate", "--each-node"), "With only one replica, %s would be down for some minutes if a node failed, and then start elsewhere", text.List(interrupted))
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
				names = append(names, named(pod.Namespace, cluster.Ref(workload.Owner(c.State, pod))))
			}
		}
		if len(names) > 0 {
			c.add(IdleGPU, c.kubectl.Berth("nodes", node.Name), "%s has GPUs, and its room goes to %s, with no use for them", node.Name, text.List(slices.Compact(names)))
		}
	}
}
