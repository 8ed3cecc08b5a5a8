package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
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
