package defaultspread

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/lru"
)

// workloadsKept bounds memory. Dropping a workload costs one recount, which stock pays for every pod.
const workloadsKept = 128

// podCounts counts one workload's pods by node and zone. It tracks nodes by generation: a number that the scheduler
// never reuses, and renews whenever a node or one of its pods changes.
type podCounts struct {
	namespace string
	selector  labels.Selector
	eligible  nodeaffinity.RequiredNodeAffinity

	// generations is that of each node in the snapshot's list, as last counted.
	generations []int64
	// occupied holds the nodes that have siblings, by generation.
	occupied map[int64]occupancy
	perZone  map[string]int
}

type occupancy struct {
	siblings int
	zone     string
	// inZone is false where the pod's node affinity keeps the node out of its zone's count.
	inZone bool
}

func newPodCounts(pod *v1.Pod, selector labels.Selector) *podCounts {
	return &podCounts{
		namespace: pod.Namespace, selector: selector, eligible: nodeaffinity.GetRequiredNodeAffinity(pod),
		occupied: map[int64]occupancy{}, perZone: map[string]int{},
	}
}

// refresh recounts the nodes that changed since the last call.
func (c *podCounts) refresh(nodes []fwk.NodeInfo) {
	if len(nodes) != len(c.generations) {
		c.generations = make([]int64, len(nodes))
		clear(c.occupied)
		clear(c.perZone)
	}
	// All that is stale goes before anything is counted, because a node may only have moved in the list.
	var changed []int
	for i, info := range nodes {
		if generation := info.GetGeneration(); generation != c.generations[i] {
			c.discount(c.generations[i])
			c.generations[i] = generation
			changed = append(changed, i)
		}
	}
	for _, i := range changed {
		c.count(nodes[i])
	}
}

func (c *podCounts) discount(generation int64) {
	if stale := c.occupied[generation]; stale.inZone {
		c.perZone[stale.zone] -= stale.siblings
	}
	delete(c.occupied, generation)
}

func (c *podCounts) count(info fwk.NodeInfo) {
	var found occupancy
	for _, podInfo := range info.GetPods() {
		if pod := podInfo.GetPod(); pod.Namespace == c.namespace && pod.DeletionTimestamp == nil && c.selector.Matches(labels.Set(pod.Labels)) {
			found.siblings++
		}
	}
	if found.siblings == 0 {
		return
	}
	found.zone = info.Node().Labels[v1.LabelTopologyZone]
	// An affinity that can't be parsed matches nothing, as in PodTopologySpread.
	found.inZone, _ = c.eligible.Match(info.Node())
	if found.inZone {
		c.perZone[found.zone] += found.siblings
	}
	c.occupied[info.GetGeneration()] = found
}

func (c *podCounts) siblingsOn(info fwk.NodeInfo) int {
	return c.occupied[info.GetGeneration()].siblings
}

// podCountCache keeps the counts of the workloads scheduled most recently. Only the scheduling cycle uses it.
type podCountCache struct {
	recent *lru.Cache
}

// workload is everything that the counts depend on.
type workload struct {
	namespace, selector, nodeSelector, nodeAffinity string
}

func (cs *podCountCache) of(pod *v1.Pod, selector labels.Selector) *podCounts {
	if cs.recent == nil {
		cs.recent = lru.New(workloadsKept)
	}
	key := workload{namespace: pod.Namespace, selector: selector.String(), nodeSelector: labels.Set(pod.Spec.NodeSelector).String()}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		key.nodeAffinity = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.String()
	}
	if known, found := cs.recent.Get(key); found {
		return known.(*podCounts)
	}
	fresh := newPodCounts(pod, selector)
	cs.recent.Add(key, fresh)
	return fresh
}
