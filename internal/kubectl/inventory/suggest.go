package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Suggestion is a pool for some nodes that are tainted by hand.
type Suggestion struct {
	Pool *v1alpha1.DedicatedPool
	// Notes says what it rests on, and what to check before applying it.
	Notes []string
}

// Suggest returns a pool for each taint that reserves workers which no DedicatedPool selects.
func Suggest(s *simulator.Scheduler) []Suggestion {
	nodes, byTaint := cluster.All[*v1.Node](s.State), map[v1.Taint][]*v1.Node{}
	labelCounts := countLabels(nodes)
	for _, node := range nodes {
		if s.ControlPlane.Has(node) || len(s.Pools.PoolsOf(node).Pools) > 0 {
			continue
		}
		for _, taint := range node.Spec.Taints {
			taint.TimeAdded = nil
			if pools.CanBePoolTaint(&taint) {
				byTaint[taint] = append(byTaint[taint], node)
			}
		}
	}
	pods := cluster.Where(s.State, func(pod *v1.Pod) bool { return !podutil.IsPodTerminal(pod) && !s.IsDaemonOrStatic(pod) })
	taken := sets.New(kube.Names(cluster.All[*v1alpha1.DedicatedPool](s.State))...)
	var all []Suggestion
	for _, taint := range slices.SortedFunc(maps.Keys(byTaint), func(a, b v1.Taint) int { return cmp.Compare(a.ToString(), b.ToString()) }) {
		suggestion := Suggestion{
			Pool: &v1alpha1.DedicatedPool{
				TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DedicatedPool"},
				ObjectMeta: metav1.ObjectMeta{Name: poolName(taint, taken)},
				Spec:       v1alpha1.DedicatedPoolSpec{Taint: &v1alpha1.Taint{Key: taint.Key, Value: v1alpha1.LabelValue(taint.Value)}},
			},
			Notes: []string{fmt.Sprintf("The taint %s is on %s.", taint.ToString(), text.List(kube.Names(byTaint[taint])))},
		}
		suggestion.selectNodes(taint, byTaint[taint], labelCounts)
		suggestion.addMembers(taint, byTaint[taint], pods)
		taken.Insert(suggestion.Pool.Name)
		all = append(all, suggestion)
	}
	return all
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// poolName goes by the taint's value, unless that says nothing.
func poolName(taint v1.Taint, taken sets.Set[string]) string {
	base := strings.ToLower(taint.Value)
	if slices.Contains([]string{"", "true", "yes", "present", "1"}, base) {
		base = strings.ToLower(path.Base(taint.Key))
	}
	base = notInName.ReplaceAllString(base, "-")
	name := base
	for i := 2; taken.Has(name); i++ {
		name = fmt.Sprint(base, "-", i)
	}
	return name
}

type label struct{ key, value string }

func countLabels(nodes []*v1.Node) map[label]int {
	counts := map[label]int{}
	for _, node := range nodes {
		for key, value := range node.Labels {
			counts[label{key, value}]++
		}
	}
	return counts
}

// providerLabels name a node's group at a cloud provider, so a replaced node has them from the start.
var providerLabels = []string{
	"cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool", "kubernetes.azure.com/agentpool",
	"lke.linode.com/pool-id", "doks.digitalocean.com/node-pool",
}

// rank is lower for a label that is more likely to be on the pool's next node, and negative for one that is on its
// nodes by chance.
func (l label) rank(taint v1.Taint, name string) int {
	domain, _, _ := strings.Cut(l.key, "/")
	switch {
	case l.key == taint.Key && l.value == taint.Value:
		return 0
	case slices.Contains(providerLabels, l.key):
		return 1
	case l.key == v1.LabelHostname:
		return -1
	case l.value == name, path.Base(l.key) == name, strings.HasPrefix(l.key, taint.Key):
		return 2
	case l.key == v1.LabelInstanceTypeStable:
		return 4
	case strings.HasSuffix(domain, "kubernetes.io") && domain != "node-role.kubernetes.io" && domain != "node-restriction.kubernetes.io":
		return -1
	default:
		return 3
	}
}

// selectNodes looks for a label that is on these nodes and on no others.
func (s *Suggestion) selectNodes(taint v1.Taint, nodes []*v1.Node, everywhere map[label]int) {
	counts, name := countLabels(nodes), s.Pool.Name
	maps.DeleteFunc(counts, func(l label, count int) bool {
		return count != len(nodes) || count != everywhere[l] || l.rank(taint, name) < 0
	})
	if len(counts) > 0 {
		best := slices.MinFunc(slices.Collect(maps.Keys(counts)), func(a, b label) int {
			return cmp.Or(cmp.Compare(a.rank(taint, name), b.rank(taint, name)), cmp.Compare(a.key, b.key))
		})
		s.Pool.Spec.NodeSelector.MatchLabels = map[string]v1alpha1.LabelValue{best.key: v1alpha1.LabelValue(best.value)}
		return
	}
	hosts := sets.New(text.Map(nodes, func(node *v1.Node) string { return cmp.Or(node.Labels[v1.LabelHostname], node.Name) })...)
	s.Pool.Spec.NodeSelector = anyOf(v1.LabelHostname, hosts)
	s.Notes = append(s.Notes, "No label sets these nodes apart, so they are listed by name. Select a label of their own, or a new node won't join.")
}

func anyOf(key string, values sets.Set[string]) v1alpha1.Selector {
	listed := text.Map(sets.List(values), func(value string) v1alpha1.LabelValue { return v1alpha1.LabelValue(value) })
	return v1alpha1.Selector{MatchExpressions: []v1alpha1.Requirement{{Key: key, Operator: metav1.LabelSelectorOpIn, Values: listed}}}
}

// addMembers takes the namespaces whose pods use the taint: they name it in full, or they name its key and run there.
func (s *Suggestion) addMembers(taint v1.Taint, nodes []*v1.Node, pods []*v1.Pod) {
	inside, namespaces := sets.New(kube.Names(nodes)...), sets.New[string]()
	uses := func(pod *v1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool {
			if t.Key != taint.Key || (t.Effect != "" && t.Effect != taint.Effect) {
				return false
			}
			if t.Operator == v1.TolerationOpExists {
				return inside.Has(pod.Spec.NodeName)
			}
			return t.Value == taint.Value
		})
	}
	// The taint of a GPU node has the name of its resource.
	resource := v1.ResourceName(taint.Key)
	_, forResource := nodes[0].Status.Allocatable[resource]
	for _, pod := range pods {
		if uses(pod) {
			namespaces.Insert(pod.Namespace)
			forResource = forResource && pools.Requests(pod, resource)
		}
	}
	if len(namespaces) == 0 {
		s.Notes = append(s.Notes, "No pod uses the taint. Add members, or Berth will keep these nodes empty.")
		return
	}
	member := v1alpha1.Member{NamespaceSelector: new(anyOf(v1.LabelMetadataName, namespaces))}
	if forResource {
		member.Requests = []v1.ResourceName{resource}
	}
	s.Pool.Spec.Members = []v1alpha1.Member{member}

	others := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool {
		return !namespaces.Has(pod.Namespace) || uses(pod) || (forResource && !pools.Requests(pod, resource))
	})
	if len(others) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("These don't use the taint, and would be members too unless you add a podSelector: %s.", text.List(kube.FullNames(others))))
	}
}
