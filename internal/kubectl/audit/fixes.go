package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// move has Berth place the pods again, and says where they would go. It gives no command for a pod that is pinned to its
// node, that is annotated to stay, that would leave data behind, or that would be left Pending.
func (a *auditor) move(f *Finding, pods []*v1.Pod) {
	var sentences, nodes []string
	var movable, moved, stranded, earlier []*v1.Pod
	for _, pod := range pods {
		f.Objects = append(f.Objects, "pod/"+cluster.NameOf(pod).String())
		now := cluster.Get[*v1.Pod](a.State, pod.Namespace, pod.Name)
		why := cmp.Or(a.ControlPlane.Pinned(pod), rules.Protected(pod))
		if kind, data := a.DataLeftBehind(pod); kind == simulator.LocalData {
			why = cmp.Or(why, data)
		}
		switch {
		case why != "":
			sentences = append(sentences, fmt.Sprintf("Leave %s where it is: %s", cluster.NameOf(pod), why))
		case now == nil || now.Spec.NodeName != pod.Spec.NodeName:
			earlier = append(earlier, pod)
		default:
			movable = append(movable, pod)
		}
	}
	for _, own := range text.GroupBy(movable, func(pod *v1.Pod) types.UID { return workload.Owner(a.State, pod).GetUID() }) {
		if to := a.moveTogether(f, own); len(to) > 0 {
			moved, nodes = append(moved, own...), append(nodes, to...)
		} else {
			stranded = append(stranded, own...)
		}
	}

	var lead []string
	if len(moved) > 0 {
		slices.Sort(nodes)
		lead = append(lead, fmt.Sprintf("Have Berth move %s to %s", names(moved), text.List(slices.Compact(nodes))))
	}
	if len(earlier) > 0 {
		lead = append(lead, fmt.Sprintf("A fix above moves %s already", names(earlier)))
	}
	if len(stranded) > 0 {
		lead = append(lead, fmt.Sprintf("Make room elsewhere before you move %s, which would be left Pending", names(stranded)))
	}
	f.Fix = strings.Join(append(lead, sentences...), ". ")
}

// moveTogether adds the commands that move pods of one owner, and returns where they go. With no room, it does nothing.
func (a *auditor) moveTogether(f *Finding, pods []*v1.Pod) []string {
	plan := rollout.Plan{Owner: workload.Owner(a.State, pods[0]), Pods: pods}
	if name := pods[0].Spec.SchedulerName; !a.IsBerth(name) {
		plan.Edits = []workload.PodEdit{workload.UseScheduler(a.Berth.Name)}
	} else if template := workload.Template(plan.Owner); template != nil && template.Spec.NodeName != "" {
		plan.Edits = []workload.PodEdit{workload.UseScheduler(name)}
	}
	trial := a.Try()
	defer trial.Undo()
	result := rollout.Run(a.Scheduler, plan)
	commands, err := a.kubectl.Rollout(result)
	if err != nil || !result.Finished() || result.Placed == 0 {
		return nil
	}
	trial.Keep()
	f.Changes = append(f.Changes, commands.Changes...)
	f.Cautions.Add(commands.Cautions...)
	if !a.berthRuns {
		f.Cautions.Add("this needs Berth, which was not seen running in this cluster: install it first, or the new pods stay Pending")
	}
	if _, data := a.DataLeftBehind(pods[0]); data != "" {
		f.Cautions.Add(fmt.Sprintf("%s restarts, and %s", cluster.Ref(plan.Owner), data))
	}
	return result.Nodes
}

func names(pods []*v1.Pod) string { return text.List(kube.FullNames(pods)) }

// mayTaint reports whether a change to a node shuts out no pod that needs the node. If it does, the finding says what has
// to come first.
func (a *auditor) mayTaint(f *Finding, before, after *v1.Node) bool {
	added := slices.IndexFunc(after.Spec.Taints, func(taint v1.Taint) bool { return !rules.HasTaint(before, taint) })
	if added < 0 {
		return true
	}
	taint := after.Spec.Taints[added]
	var belonging, others []*v1.Pod
	for _, pod := range a.shutOutBy(taint, after) {
		if a.belongsOn(pod, after) {
			belonging = append(belonging, pod)
		} else {
			others = append(others, pod)
		}
	}
	if len(belonging) > 0 {
		f.Fix = fmt.Sprintf("Don't taint it yet: without a toleration for %s, %s could not start there again. Add that first, then audit again",
			taint.ToString(), names(belonging))
		f.Cautions = nil
		for _, pod := range belonging {
			a.addToleration(f, pod, taint)
		}
		return false
	}
	// An outsider has to leave a pool in any case, and has a finding of its own.
	if !a.ControlPlane.Has(after) || len(others) == 0 {
		return true
	}
	if stranded := a.withNowhereElse(others, after); len(stranded) > 0 {
		f.Fix = fmt.Sprintf("Don't taint it yet: no other node has room for %s, which could not start there again. Add a worker first, or have Berth schedule its pods",
			names(stranded))
		f.Cautions = nil
		return false
	}
	f.Cautions.Add(fmt.Sprintf("the taint evicts nothing, so %s will leave only on a restart", names(others)))
	return true
}

// shutOutBy returns the node's pods whose replacements a taint would keep off it, in order of name.
func (a *auditor) shutOutBy(taint v1.Taint, node *v1.Node) []*v1.Pod {
	var pods []*v1.Pod
	for _, pod := range a.PodsOn(node.Name) {
		if rules.IsStatic(pod) || pod.DeletionTimestamp != nil || rules.Tolerates(pod.Spec.Tolerations, taint) {
			continue
		}
		// Admission may give a new pod a toleration or another scheduler, and its template may have changed.
		next := a.NextPod(pod)
		owner := workload.Owner(a.State, pod)
		if template := workload.Template(owner); template != nil && !a.tolerated.Has(owner.GetUID()) {
			next.Spec.Tolerations = append(next.Spec.Tolerations, template.Spec.Tolerations...)
		}
		lifted := a.IsBerth(next.Spec.SchedulerName) && rules.DaemonSetRef(pod) == nil &&
			(a.ControlPlane.Lifts(node, &taint) || a.Membership(next).Lifts(a.Pools.PoolsOf(node), &taint))
		if !lifted && !rules.Tolerates(next.Spec.Tolerations, taint) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// belongsOn reports whether a pod is meant for the node: it is pinned there by more than its priority, or is a member of
// the node's pool.
func (a *auditor) belongsOn(pod *v1.Pod, node *v1.Node) bool {
	return a.ControlPlane.MeantForNode(pod) != "" || slices.ContainsFunc(a.Membership(pod).Own, func(pool *pools.Pool) bool { return pool.Selects(node) })
}

// withNowhereElse returns the pods that would be Pending if they were all made again once the node is tainted.
func (a *auditor) withNowhereElse(pods []*v1.Pod, tainted *v1.Node) []*v1.Pod {
	defer a.Try().Undo()
	a.Put(tainted)
	return slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return a.Replace(pod, a.NextPod(pod), simulator.Evict).Node != "" })
}

// addToleration adds the command that lets a pod's workload past a taint, unless an earlier finding has it.
func (a *auditor) addToleration(f *Finding, pod *v1.Pod, taint v1.Taint) {
	owner := workload.Owner(a.State, pod)
	_, isJob := owner.(*batchv1.Job)
	var tolerations []v1.Toleration
	switch template := workload.Template(owner); {
	case isJob:
		// Its template is fixed, and it will end by itself.
		return
	case template != nil:
		tolerations = template.Spec.Tolerations
	case len(pod.OwnerReferences) > 0:
		f.Cautions.Add(fmt.Sprintf("%s %s makes %s, so add the toleration there", pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name, pod.Name))
		return
	default:
		owner = a.State.Find(pod)
		tolerations = owner.(*v1.Pod).Spec.Tolerations
	}
	if !rules.Tolerates(tolerations, taint) {
		a.tolerated.Insert(owner.GetUID())
		a.patch(f, owner, workload.Edited(owner, workload.Tolerate(taint)))
	}
}
