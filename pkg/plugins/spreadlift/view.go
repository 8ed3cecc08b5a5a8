package spreadlift

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// inPool stands for a Required pool in the view, as a label of its nodes that the pod selects. No real label has this key.
var inPool = labels.Set{"in the pod's pools": ""}

// view shows the stock plugin a pod and the nodes, with Berth's rules put into terms that it knows.
type view struct {
	ranking  *plugin.Ranking
	confined bool
	pod      *v1.Pod
}

func viewOf(ranking *plugin.Ranking, pod *v1.Pod) view {
	v := view{ranking, ranking.Confined, pod}
	if v.confined {
		v.pod = new(*pod)
		v.pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, inPool)
	}
	return v
}

func (v view) tiersWithLiftedTaints(nodes []fwk.NodeInfo) sets.Set[rules.Tier] {
	tiers := sets.New[rules.Tier]()
	for _, info := range nodes {
		if node := info.Node(); len(v.ranking.Unlifted(node)) < len(node.Spec.Taints) {
			tiers.Insert(v.ranking.Tier(node))
		}
	}
	return tiers.Delete(rules.TierClosed)
}

func (v view) nodes(nodes []fwk.NodeInfo, searched rules.Tier) []fwk.NodeInfo {
	return text.Map(nodes, func(info fwk.NodeInfo) fwk.NodeInfo { return v.node(info, searched) })
}

// node returns a node as it counts while a tier is searched. A later tier keeps its taints, so that an idle master
// forces no pod off the workers.
func (v view) node(info fwk.NodeInfo, searched rules.Tier) fwk.NodeInfo {
	if len(info.Node().Spec.Taints) == 0 && !v.confined {
		return info
	}
	tier := v.ranking.Tier(info.Node())
	if tier > searched || tier == rules.TierClosed {
		return info
	}
	node := *info.Node()
	node.Spec.Taints = v.ranking.Unlifted(info.Node())
	if v.confined {
		node.Labels = labels.Merge(node.Labels, inPool)
	}
	return plugin.WithNode(info, &node)
}

// tolerating returns a copy of the pod that tolerates what is lifted on the nodes, or the pod itself if nothing is.
func tolerating(ranking *plugin.Ranking, pod *v1.Pod, nodes []fwk.NodeInfo) *v1.Pod {
	var lifted []v1.Toleration
	for _, info := range nodes {
		for _, taint := range info.Node().Spec.Taints {
			toleration := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
			if !slices.Contains(lifted, toleration) && ranking.Lifts(info.Node(), &taint) {
				lifted = append(lifted, toleration)
			}
		}
	}
	if len(lifted) == 0 {
		return pod
	}
	tolerant := *pod
	tolerant.Spec.Tolerations = append(lifted, pod.Spec.Tolerations...)
	return &tolerant
}
