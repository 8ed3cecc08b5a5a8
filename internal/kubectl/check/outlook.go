package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// losses reports what each node's failure would take down, and the budgets that would hang kubectl drain. It returns the workloads and
// budgets that it has named.
func (c *checker) losses() sets.Set[string] {
	var interrupted, sharing, budgets, hanging []string
	var firstShared simulate.Loss
	told := sets.New[string]()
	for _, loss := range simulate.EachNode(c.Scheduler) {
		if kube.IsNotReady(c.Node(loss.Node).Node()) {
			continue
		}
		if budgets = append(budgets, loss.Budgets...); len(loss.Budgets) > 0 {
			hanging = append(hanging, loss.Node)
		}
		// With one node, that everything goes down with it is no news.
		if c.NodeCount() == 1 {
			continue
		}
		var down, delayed []string
		for _, outage := range loss.Outages {
			switch name := named(outage.Namespace, outage.Workload); {
			case outage.Effect == simulate.Interrupted && outage.Replicas > 1:
				if sharing = append(sharing, name); len(sharing) == 1 {
					firstShared = simulate.Loss{Node: loss.Node, Outages: []simulate.Outage{outage}}
				}
			case outage.Effect == simulate.Interrupted:
				interrupted = append(interrupted, name)
			case outage.Effect == simulate.Down:
				down = append(down, name)
			case outage.Effect == simulate.DownUntilDeleted:
				delayed = append(delayed, name)
			}
		}
		var effects []string
		if told.Insert(down...); len(down) > 0 {
			effects = append(effects, text.List(down)+" can't start elsewhere")
		}
		if len(delayed) > 0 {
			effects = append(effects, text.List(delayed)+" can't start elsewhere until you delete the Node")
		}
		if len(effects) > 0 {
			c.add(StaysDown, c.kubectl.Berth("simulate", "--without-node", loss.Node), "If %s fails, %s", loss.Node, strings.Join(effects, ", and "))
		}
	}
	if len(sharing) > 0 {
		c.sharesNode(firstShared.Node, firstShared.Outages[0], sharing)
	}
	if len(budgets) > 0 {
		c.add(DrainHangs, c.kubectl.Berth("drain", hanging[0]), "kubectl drain of %s would hang on disruption budget %s", text.List(hanging), distinct(budgets))
	}
	if len(interrupted) > 0 {
		c.add(Interrupted, c.kubectl.Berth("simulate", "--each-node"), "With only one replica, %s would be down for some minutes if a node failed, and then start elsewhere", text.List(interrupted))
	}
	return told.Insert(budgets...)
}

// sharesNode points to rebalance only if that has something to say of the first workload.
func (c *checker) sharesNode(node string, first simulate.Outage, names []string) {
	line := fmt.Sprintf("%s has all its %d replicas on %s, and is down for some minutes if that fails", names[0], first.Replicas, node)
	defer c.Try().Undo()
	command := c.kubectl.Berth("rebalance")
	if plan := rebalance.MakePlan(c.Scheduler, rebalance.Options{Namespace: first.Namespace, From: node, Max: 1}); len(plan.Moves)+len(plan.Spared) == 0 {
		command = c.kubectl.Berth("simulate", "--without-node", node)
	}
	c.add(SharesNode, command, "%s", line+likewise(names))
}

// mostRehearsed is the largest cluster on which a round of drains is rehearsed. In a larger one, one drain changes little for the next.
const mostRehearsed = 50

// drains reports what goes wrong only after other nodes have been drained. told holds the workloads and budgets that an item names already.
func (c *checker) drains(told sets.Set[string]) {
	if c.NodeCount() < 2 || c.NodeCount() > mostRehearsed {
		return
	}
	round := rebalance.Rehearse(c.Scheduler, rebalance.Options{Downtime: true, LocalData: true})
	for _, drain := range slices.Concat(round.Order, round.Failed) {
		for _, move := range slices.Concat(drain.Spared, drain.Moves) {
			hangs := move.Reason == simulator.Budget && !told.HasAny(move.Budgets...)
			if hangs || (move.IsStranded() && move.IsLastReplica() && workload.IsService(move.Pod()) && !told.Has(c.workloadOf(move.Pod()))) {
				c.add(DrainHangs, c.kubectl.Berth("drain", "--all", "--allow-downtime", "--delete-local-data"),
					"A round of drains would go wrong at %s, for %s: %s", drain.Node, c.workloadOf(move.Pod()), move.Note())
				return
			}
		}
	}
}

func (c *checker) deadlocks() {
	for _, alike := range text.GroupBy(simulate.Deadlocks(c.Scheduler), func(d simulate.Deadlock) bool { return d.ForVolume }) {
		first, names := alike[0], text.Map(alike, func(d simulate.Deadlock) string { return cluster.NameOf(d.Deployment).String() })
		c.add(RolloutDeadlock, c.kubectl.Berth("simulate", "--capacity", cluster.Ref(first.Deployment), "-n", first.Deployment.Namespace),
			"The next rollout of %s can hang, as it keeps each old pod until a new one is Ready: %s. Let an old pod go first, as Recreate does%s", names[0], first.Why, likewise(names))
	}
}
