package audit

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// move has Berth place the pods again, and says where they would go. It gives no command for a pod that is pinned to its
// node, or that would be left Pending.
func (a *auditor) move(f *Finding, pods []*v1.Pod) {
	var sentences, nodes []string
	var moved, stranded, earlier []*v1.Pod
	var owners []types.UID
	byOwner := map[types.UID][]*v1.Pod{}
	for _, pod := range pods {
		f.Objects = append(f.Objects, "pod/"+cluster.NameOf(pod).String())
		now, owner := cluster.Get[*v1.Pod](a.State, pod.Namespace, pod.Name), workload.Owner(a.State, pod).GetUID()
		switch why := a.ControlPlane.Pinned(pod); {
		case why != "":
			sentences = append(sentences, fmt.Sprintf("Leave %s where it is: %s", cluster.NameOf(pod), why))
		case now == nil || now.Spec.NodeName != pod.Spec.NodeName:
			earlier = append(earlier, pod)
		default:
			if byOwner[owner] == nil {
				owners = append(owners, owner)
			}
			byOwner[owner] = append(byOwner[owner], pod)
		}
	}
	for _, owner := range owners {
		if to := a.moveTogether(f, byOwner[owner]); len(to) > 0 {
			moved, nodes = append(moved, byOwner[owner]...), append(nodes, to...)
		} else {
			stranded = append(stranded, byOwner[owner]...)
		}
	}

	names := func(pods []*v1.Pod) string { return text.List(kube.FullNames(pods)) }
	var lead []string
	if len(moved) > 0 {
		slices.Sort(nodes)
		lead = append(lead, fmt.Sprintf("Have Berth move %s to %s", names(moved), text.List(slices.Compact(nodes))))
		if a.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: a.Berth.Name}}) != "" {
			f.caution("this needs Berth, which was not seen running in this cluster")
		}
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
	result, undo := rollout.Run(a.Scheduler, plan)
	commands, err := a.kubectl.Rollout(result)
	if err != nil || !result.Finished() || result.Placed == 0 {
		undo()
		return nil
	}
	a.undo, f.Changes = a.undo.Then(undo), append(f.Changes, commands.Changes...)
	f.caution(commands.Cautions...)
	for _, pod := range pods {
		if i := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.EmptyDir != nil || v.HostPath != nil }); i >= 0 {
			f.caution(fmt.Sprintf("the data in volume %s of %s stays behind", pod.Spec.Volumes[i].Name, cluster.Ref(plan.Owner)))
		}
	}
	return result.Nodes
}
