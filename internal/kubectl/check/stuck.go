package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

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
