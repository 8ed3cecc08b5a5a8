package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/component-helpers/node/util"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const (
	// nearlyFull is the use of a node's allocatable memory, in percent, from which its kubelet may soon evict.
	nearlyFull = 90
	// recent is how long an eviction counts as a sign of trouble. The evicted pod is listed for much longer.
	recent = time.Hour

	shortOfMemory = "short of memory"
)

// troubleOf says what is wrong with a node, as in "short of disk", or returns "".
func (c *checker) troubleOf(node *v1.Node, evicted []*v1.Pod) string {
	holds := func(kind v1.NodeConditionType) bool {
		_, condition := nodeutil.GetNodeCondition(&node.Status, kind)
		return condition != nil && condition.Status == v1.ConditionTrue
	}
	evictedFor := func(resource string) bool {
		return slices.ContainsFunc(evicted, func(pod *v1.Pod) bool {
			_, target := podutil.GetPodCondition(&pod.Status, v1.DisruptionTarget)
			return target != nil && c.State.Now.Sub(target.LastTransitionTime.Time) < recent && strings.Contains(pod.Status.Message, "low on resource: "+resource)
		})
	}
	switch {
	case kube.IsNotReady(node) && kube.LacksNetworkPlugin(node):
		return "not Ready, with no network plugin (CNI) running"
	case kube.IsNotReady(node):
		return "not Ready"
	case holds(v1.NodeDiskPressure), evictedFor("ephemeral-storage"):
		return "short of disk"
	case holds(v1.NodeMemoryPressure), evictedFor("memory"), c.memoryPercent(node) >= nearlyFull:
		return shortOfMemory
	case holds(v1.NodePIDPressure):
		return "short of process IDs"
	case holds(v1.NodeNetworkUnavailable):
		return "without a pod network"
	}
	return ""
}

func (c *checker) memoryPercent(node *v1.Node) float64 {
	if sample := cluster.Get[*metricsv1beta1.NodeMetrics](c.State, "", node.Name); sample != nil {
		return rules.AmountOf(sample.Usage).PercentOf(rules.Amount{Memory: node.Status.Allocatable.Memory().Value()})
	}
	return 0
}

// nodes gives one item for each trouble, with the workloads that it holds up. It returns those that wait for another reason.
func (c *checker) nodes(stuck []explain.Explanation) []explain.Explanation {
	var heldUp []string
	if c.NodeCount() == 0 && c.State.Observed {
		heldUp, stuck = take(stuck, func(explain.Explanation) bool { return true })
		c.add(Node, c.kubectl.Command("get", "nodes"), "%s%s", explain.NoNodes, holdsUp(heldUp))
	}
	evicted := text.ByKey(cluster.Where(c.State, func(pod *v1.Pod) bool { return pod.Status.Reason == "Evicted" }), kube.NodeName)
	troubles := map[*v1.Node]string{}
	sick := cluster.Where(c.State, func(node *v1.Node) bool {
		troubles[node] = c.troubleOf(node, evicted[node.Name])
		return troubles[node] != ""
	})
	for _, nodes := range text.GroupBy(sick, func(node *v1.Node) string { return troubles[node] }) {
		first, names := nodes[0], kube.Names(nodes)
		line := fmt.Sprintf("%s %s %s", text.List(names), text.Is(len(names)), troubles[first])
		if len(nodes) == 1 {
			line += c.figuresOf(first, len(evicted[first.Name]))
		}
		heldUp, stuck = take(stuck, func(x explain.Explanation) bool {
			return sets.New(names...).HasAny(x.WaitsOn()...) && x.Verdict != explain.MemoryCapped
		})
		line += holdsUp(append(heldUp, c.downWith(nodes)...))
		if troubles[first] == shortOfMemory {
			line += c.unsized(nodes)
		}
		c.add(Node, c.kubectl.On("describe", first), "%s", line)
	}
	if held := kube.Names(cluster.Where(c.State, rebalance.IsHeld)); len(held) > 0 {
		c.add(Node, c.kubectl.Command("uncordon", held[0]), "%s %s cordoned to make room for a pod. If no rebalance or drain is running, one was killed and left that behind",
			text.List(held), text.Is(len(held)))
	}
	return stuck
}

func (c *checker) figuresOf(node *v1.Node, evicted int) (figures string) {
	if _, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady); kube.IsNotReady(node) {
		if ready != nil && !ready.LastTransitionTime.IsZero() && c.State.Observed {
			return ", and has not been for " + duration.HumanDuration(c.State.Now.Sub(ready.LastTransitionTime.Time))
		}
		return ""
	}
	if percent := c.memoryPercent(node); percent >= nearlyFull {
		figures = fmt.Sprintf(", with %.0f%% of its memory in use", percent)
	}
	if evicted > 0 {
		figures += ", and has evicted " + text.Count(evicted, "pod")
	}
	return figures
}

// downWith returns the services on nodes that are down which have no replica elsewhere.
func (c *checker) downWith(nodes []*v1.Node) (down []string) {
	for _, node := range nodes {
		for _, pod := range c.PodsOn(node.Name) {
			if kube.IsNotReady(node) && workload.IsService(pod) && c.OtherReplicas(pod).Available == 0 {
				down = append(down, c.workloadOf(pod))
			}
		}
	}
	return down
}

// unsized blames the pods that request no memory, if they use a good part of what is used. With no samples, they must be many.
func (c *checker) unsized(nodes []*v1.Node) string {
	var pods, unsized int
	var used, usedByUnsized, most int64
	var largest *v1.Pod
	for _, node := range nodes {
		for _, pod := range c.OrdinaryPods(c.Node(node.Name)) {
			var memory int64
			if sample := cluster.Get[*metricsv1beta1.PodMetrics](c.State, pod.Namespace, pod.Name); sample != nil {
				memory = usage.OfPod(sample).Memory
			}
			if pods, used = pods+1, used+memory; usage.RequestsOf(pod).Memory == 0 {
				if unsized, usedByUnsized = unsized+1, usedByUnsized+memory; memory > most {
					most, largest = memory, pod
				}
			}
		}
	}
	line := fmt.Sprintf(". No memory request is set for %s there, so schedulers count them as empty", text.Count(unsized, "pod"))
	switch {
	case largest != nil && 4*usedByUnsized >= used:
		// A fifth more than is measured, in whole steps.
		const step = 64 << 20
		return line + fmt.Sprintf(". They use %s. Request what each uses, such as %dMi for %s",
			text.Room(v1.ResourceMemory, usedByUnsized), (most*6/5+step-1)/step*step>>20, c.workloadOf(largest))
	case used == 0 && unsized > 0 && 4*unsized >= pods:
		return line + ". Request what each uses"
	}
	return ""
}

// pastTaints reports the pods that came before their node's taint.
func (c *checker) pastTaints() {
	taints := map[*v1.Pod]string{}
	pods := cluster.Where(c.State, func(pod *v1.Pod) bool {
		if c.Node(pod.Spec.NodeName) != nil && workload.IsRecreated(pod) && workload.IsService(pod) && c.ControlPlane.MeantForNode(pod) == "" {
			if taint := c.PassedTaint(pod); taint != nil {
				taints[pod] = taint.ToString()
			}
		}
		return taints[pod] != ""
	})
	for _, alike := range text.GroupBy(pods, func(pod *v1.Pod) string { return taints[pod] }) {
		nodes, names := text.Map(alike, kube.NodeName), text.Map(alike, c.workloadOf)
		c.add(PastTaint, c.kubectl.Berth("rebalance", "--node", nodes[0]), "The taint %s on %s is not tolerated by pods that still run there, of %s",
			taints[alike[0]], distinct(nodes), distinct(names))
	}
}

// stuckWorkloads returns one explanation for each workload that has pods which can't start. It places those that can.
func (c *checker) stuckWorkloads() []explain.Explanation {
	explainer := explain.New(c.Scheduler, c.kubectl)
	explainer.NoFixes = true
	all := explainer.Explain(cluster.Where(c.State, func(pod *v1.Pod) bool { return explain.IsTroubled(c.State, pod) }))
	all = slices.DeleteFunc(all, func(x explain.Explanation) bool { return !x.Verdict.Stuck() || x.Verdict == explain.Gated })
	return text.Map(text.GroupBy(all, nameOf), func(own []explain.Explanation) explain.Explanation { return own[0] })
}

func refOf(x explain.Explanation) string  { return cmp.Or(x.Workload, "pod/"+x.Pods[0]) }
func nameOf(x explain.Explanation) string { return named(x.Namespace, refOf(x)) }

// take returns the names of the workloads that have a cause, and the explanations of the rest.
func take(stuck []explain.Explanation, hasCause func(explain.Explanation) bool) (names []string, rest []explain.Explanation) {
	for _, x := range stuck {
		if hasCause(x) {
			names = append(names, nameOf(x))
		} else {
			rest = append(rest, x)
		}
	}
	return names, rest
}

func holdsUp(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return ". That holds up " + distinct(names)
}

// schedulers reports those that have stopped, and returns the workloads that wait for another reason.
func (c *checker) schedulers(stuck []explain.Explanation) []explain.Explanation {
	stopped := func(why, namespace string, isFor func(scheduler string) bool) {
		var names []string
		names, stuck = take(stuck, func(x explain.Explanation) bool { return x.Verdict == explain.NoScheduler && isFor(x.Scheduler) })
		c.add(Scheduler, c.kubectl.Command("get", "pods", "-n", namespace), "%s%s", why, holdsUp(names))
	}
	if c.StockStopped != "" && !c.IsBerth(v1.DefaultSchedulerName) {
		stopped(c.StockStopped, "kube-system", func(name string) bool { return name == v1.DefaultSchedulerName })
	}
	if installed := c.State.Berth.Deployment; installed != nil && !c.BerthRuns() {
		stopped(c.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: c.Berth.Name}}), installed.Namespace, c.IsBerth)
	}
	return stuck
}

// roomsTried is how many workloads of one cause check looks for room for.
const roomsTried = 3

// stuck gives one item for each cause.
func (c *checker) stuck(stuck []explain.Explanation) {
	for _, alike := range text.GroupBy(stuck, explain.Explanation.Topic) {
		x, names := alike[0], text.Map(alike, nameOf)
		command := c.kubectl.Berth("explain", "-A")
		// explain takes no kind of an operator's.
		if kind, _, _ := strings.Cut(refOf(x), "/"); len(alike) == 1 && kind == strings.ToLower(kind) {
			command = c.kubectl.Berth("explain", refOf(x), "-n", x.Namespace)
		}
		line := fmt.Sprintf("%s has %s that can't start: %s", names[0], text.Count(len(x.Pods), "pod"), x.Cause())
		if x.Verdict == explain.MemoryCapped {
			line = fmt.Sprintf("%s has %s that berth-guard stopped, to keep memory for the control plane", names[0], text.Count(len(x.Pods), "pod"))
		}
		line += likewise(names)
		if at := slices.IndexFunc(alike[:min(len(alike), roomsTried)], c.getsRoom); at >= 0 {
			line, command = line+". Moving other pods would make room for "+names[at], c.kubectl.Berth("rebalance")
		}
		c.add(Stuck, command, "%s", line)
	}
}

func (c *checker) getsRoom(x explain.Explanation) bool {
	defer c.Try().Undo()
	pod := cluster.Get[*v1.Pod](c.State, x.Namespace, x.Pods[0])
	return x.Verdict == explain.NotNow && len(rebalance.RoomFor(c.Scheduler, []*v1.Pod{pod}, rebalance.Options{}).Moves) > 0
}
