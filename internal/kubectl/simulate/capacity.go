package simulate

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const (
	// maxTried bounds the further pods that one command places for one workload, and maxTriedInAll those for several.
	maxTried      = 50_000
	maxTriedInAll = 15_000
)

// Capacity is how far one workload could grow if no other did.
type Capacity struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Placed counts its pods that have a node already, and More those that would fit beside them. They preempt nothing, but do
	// reclaim their own pool from borrowers.
	Placed int `json:"placed"`
	More   int `json:"more"`
	// MoreByTier splits More by how Berth ranks the nodes.
	MoreByTier map[string]int `json:"moreByTier,omitempty"`
	// AtLeast is set if the count stopped before anything ran out.
	AtLeast bool `json:"atLeast,omitempty"`
	// Limits is what keeps the next pod out. The first is that of the most workers.
	Limits []Limit `json:"limits,omitempty"`
}

// Limit is one thing that runs out.
type Limit struct {
	// What names it in a few words, such as "memory".
	What string `json:"what"`
	// Nodes is empty for a limit that holds on every node.
	Nodes []string `json:"nodes,omitempty"`
	// Text gives the figures for the first of the nodes.
	Text string `json:"text"`

	workers int
}

// CanGrow reports whether it makes sense to ask for more of a workload's pods.
func CanGrow(w cluster.Object) bool {
	_, isDaemonSet := w.(*appsv1.DaemonSet)
	return !isDaemonSet
}

// Replicated returns the Deployments, StatefulSets and other long-running workloads of a namespace, or of all.
func Replicated(state *cluster.State, namespace string) []cluster.Object {
	found := slices.DeleteFunc(workload.All(state), func(w cluster.Object) bool {
		return workload.ReplicasField(w) == nil || (namespace != "" && w.GetNamespace() != namespace) || workload.Controller(state, w) != nil
	})
	slices.SortStableFunc(found, kube.ByName)
	return found
}

// Capacities measures each workload in turn, and leaves the cluster as it was.
func Capacities(s *simulator.Scheduler, workloads []cluster.Object) []Capacity {
	podsOf := text.ByKey(cluster.All[*v1.Pod](s.State), func(pod *v1.Pod) cluster.Object { return workload.Owner(s.State, pod) })
	defer s.Try().Undo()
	s.SampleThinly()
	most := maxTried
	if len(workloads) > 1 {
		most = max(maxTriedInAll/len(workloads), 1)
	}
	var all []Capacity
	explainer := explain.New(s, nil)
	for _, w := range workloads {
		w = cmp.Or(s.State.Find(w), w)
		c := Capacity{Namespace: w.GetNamespace(), Workload: cluster.Ref(w), MoreByTier: map[string]int{}}
		hosts := sets.New[string]()
		for _, pod := range podsOf[w] {
			if pod.DeletionTimestamp == nil && !podutil.IsPodTerminal(pod) && s.Starts(pod) {
				c.Placed++
				hosts.Insert(pod.Spec.NodeName)
			}
		}
		c.fill(explainer, w, hosts, most)
		all = append(all, c)
	}
	return all
}

// fill places pods until one does not start. hosts is the nodes that have one.
func (c *Capacity) fill(explainer *explain.Explainer, w cluster.Object, hosts sets.Set[string], most int) {
	s := explainer.Scheduler
	defer s.Try().Undo()
	addPod := s.Scaler(w)
	for ; c.More < most; c.More++ {
		pod := addPod()
		placement := placementOf(s, pod)
		if _, refusal := s.WhyNoStart(pod); refusal != nil {
			c.Limits = []Limit{{What: "pod IPs", Nodes: []string{placement.Node}, Text: refusal.Text}}
			if refusal.Volume {
				c.Limits[0].What = "volumes"
			}
			return
		}
		if placement.Node == "" {
			c.Limits = limits(explainer.Reasons(pod), hosts)
			return
		}
		c.MoreByTier[placement.Tier]++
		hosts.Insert(placement.Node)
	}
	c.AtLeast = true
}

// limits picks the reasons of the nodes that are full, as against those that would never take the pod.
func limits(x explain.Explanation, hosts sets.Set[string]) []Limit {
	found := text.Map(x.Blockers, func(blocker explain.Reason) Limit { return Limit{What: shortName(blocker), Text: blocker.Text} })
	if len(found) > 0 {
		return found
	}
	groups := slices.DeleteFunc(slices.Clone(x.Nodes), func(group explain.NodeGroup) bool {
		return !hosts.HasAny(group.Names...) && slices.ContainsFunc(group.Reasons, func(r explain.Reason) bool { return !r.Temporary })
	})
	if len(groups) == 0 {
		groups = x.Nodes[:min(len(x.Nodes), 1)]
	}
	for _, group := range groups {
		for _, reason := range group.Reasons {
			what := shortName(reason)
			i := slices.IndexFunc(found, func(l Limit) bool { return l.What == what })
			if i < 0 {
				i, found = len(found), append(found, Limit{What: what, Text: reason.Text})
			}
			found[i].Nodes = append(found[i].Nodes, group.Names...)
			if !group.ControlPlane && hosts.HasAny(group.Names...) {
				found[i].workers += len(group.Names)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Limit) int { return cmp.Compare(b.workers, a.workers) })
	return found
}

var shortNames = map[string]string{
	names.NodePorts: "host ports", names.InterPodAffinity: "pod affinity rules", names.PodTopologySpread: "topology spread",
	names.NodeVolumeLimits: "volume attachments", names.DynamicResources: "devices",
}

// shortName drops a reason's figures, which follow a colon, as in "memory: needs 2Gi".
func shortName(reason explain.Reason) string {
	subject, _, hasFigures := strings.Cut(reason.Text, ": ")
	if !hasFigures && reason.Rule == names.NodeResourcesFit {
		return "pod slots"
	}
	return cmp.Or(shortNames[reason.Rule], subject)
}
