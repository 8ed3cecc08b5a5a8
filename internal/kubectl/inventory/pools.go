package inventory

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Pool is one pool's row. Static pods and DaemonSets' pods count only towards its use.
type Pool struct {
	Name string `json:"name"`
	// Source is DedicatedPool, or Taint for a pool with no object.
	Source    string             `json:"source"`
	Taint     string             `json:"taint"`
	Placement v1alpha1.Placement `json:"placement"`
	Outsiders v1alpha1.Outsiders `json:"outsiders"`
	// Lending is set for a DedicatedPool that admits outsiders.
	Lending *Lending `json:"lending,omitempty"`
	// Broken says why the pool can't be evaluated.
	Broken string   `json:"broken,omitempty"`
	Nodes  []string `json:"nodes"`
	// NotReady is those of Nodes that are not Ready.
	NotReady []string `json:"notReady,omitempty"`
	// Namespaces may have members or, in a pool formed by a taint, do.
	Namespaces []string `json:"namespaces"`
	// Resources is the sum over the nodes that are Ready.
	Resources
	// MembersInside counts the members on the pool's nodes.
	MembersInside int `json:"membersInside"`
	// Spilled is the members that are in none of their pools.
	Spilled []Placed `json:"spilled"`
	// OutsidersInside is the pods on the pool's nodes that are not its members.
	OutsidersInside []Placed `json:"outsidersInside"`
	// Lent adds them up by namespace, the largest first, in a pool that admits outsiders. They all count against its lending limit.
	Lent []Loan `json:"lent,omitempty"`
}

// Placed is a pod and its node.
type Placed struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
}

// tally is a Pool while it is being counted.
type tally struct {
	Pool
	tier               func(*pools.Membership) rules.Tier
	nodes              sets.Set[string]
	namespaces         sets.Set[string]
	invited, uninvited loans
}

// Pools returns a row for each pool of either kind, in order of name.
func Pools(s *simulator.Scheduler) []Pool {
	tallies := findPools(s)
	for _, info := range s.Nodes() {
		node := info.Node()
		for _, t := range tallies {
			switch {
			case !t.nodes.Has(node.Name):
			case kube.IsNotReady(node):
				t.NotReady = append(t.NotReady, node.Name)
			default:
				t.add(requests(info))
			}
		}
		nodePools := s.Pools.PoolsOf(node)
		for _, pod := range s.OrdinaryPods(info) {
			membership := s.Membership(pod)
			for _, t := range tallies {
				t.count(pod, membership, nodePools)
			}
		}
	}
	rows := make([]Pool, len(tallies))
	for i, t := range tallies {
		t.Nodes, t.Namespaces, t.Lent = sets.List(t.nodes), sets.List(t.namespaces), largestFirst(t.invited, t.uninvited)
		rows[i] = t.Pool
	}
	slices.SortStableFunc(rows, func(a, b Pool) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (t *tally) count(pod *v1.Pod, membership *pools.Membership, nodePools pools.NodePools) {
	placed := Placed{pod.Namespace, pod.Name, pod.Spec.NodeName}
	member, inside := t.tier(membership) == rules.TierOwnPool, t.nodes.Has(placed.Node)
	if member {
		t.namespaces.Insert(placed.Namespace)
	}
	switch {
	case member && inside:
		t.MembersInside++
	case inside:
		t.OutsidersInside = append(t.OutsidersInside, placed)
		if lends := t.Outsiders == v1alpha1.OutsidersLastResort; lends && t.tier(membership) == rules.TierClosed {
			t.uninvited.add(pod, true)
		} else if lends {
			t.invited.add(pod, false)
		}
	case member && membership.PoolTier(nodePools) != rules.TierOwnPool:
		t.Spilled = append(t.Spilled, placed)
	}
}

func newTally(name, source string, taint v1.Taint, tier func(*pools.Membership) rules.Tier) *tally {
	return &tally{
		Pool: Pool{
			Name: name, Source: source, Taint: taint.ToString(), Placement: v1alpha1.PlacementPreferred, Outsiders: v1alpha1.OutsidersRefuse,
			Spilled: []Placed{}, OutsidersInside: []Placed{},
		},
		tier: tier, nodes: sets.New[string](), namespaces: sets.New[string](), invited: loans{}, uninvited: loans{},
	}
}

func findPools(s *simulator.Scheduler) []*tally {
	var tallies []*tally
	byPool, byTaint := map[*pools.Pool]*tally{}, map[string]*tally{}
	for _, pool := range s.Pools.All() {
		t := newTally(pool.Name, "DedicatedPool", pool.Taint, func(a *pools.Membership) rules.Tier { return a.TierIn(pool) })
		if pool.Required {
			t.Placement = v1alpha1.PlacementRequired
		}
		if pool.LastResort {
			t.Outsiders, t.Lending = v1alpha1.OutsidersLastResort, lendingOf(s.State, pool)
		}
		if pool.Broken != nil {
			t.Broken = pool.Broken.Error()
		}
		t.namespaces.Insert(kube.Names(cluster.Where(s.State, func(n *v1.Namespace) bool { return pool.HasNamespace(n.Labels) }))...)
		byPool[pool], tallies = t, append(tallies, t)
	}
	for _, node := range cluster.All[*v1.Node](s.State) {
		nodePools := s.Pools.PoolsOf(node)
		for _, pool := range nodePools.Pools {
			byPool[pool].nodes.Insert(node.Name)
		}
		for _, taint := range nodePools.Taints {
			t := byTaint[taint.ToString()]
			if t == nil {
				t = newTally(taint.Value, "Taint", taint, func(a *pools.Membership) rules.Tier { return a.TierInTaintPool(&taint) })
				if taint.Effect == v1.TaintEffectPreferNoSchedule {
					t.Outsiders = v1alpha1.OutsidersLastResort
				}
				byTaint[taint.ToString()], tallies = t, append(tallies, t)
			}
			t.nodes.Insert(node.Name)
		}
	}
	return tallies
}

// Lending is a pool's terms, with the defaults filled in.
type Lending struct {
	// Everyone is set if any pod may borrow. If not, Namespaces is those whose pods can.
	Everyone   bool             `json:"everyone"`
	Namespaces []string         `json:"namespaces,omitempty"`
	MaxPercent int64            `json:"maxPercent"`
	Reclaim    v1alpha1.Reclaim `json:"reclaim"`
}

// Loan is what one namespace's outsiders request in a pool.
type Loan struct {
	Namespace string `json:"namespace"`
	Pods      int    `json:"pods"`
	MilliCPU  int64  `json:"milliCPU"`
	Memory    int64  `json:"memoryBytes"`
	// Uninvited is set if the pool does not lend to these pods.
	Uninvited bool `json:"uninvited,omitempty"`
}

func lendingOf(state *cluster.State, pool *pools.Pool) *Lending {
	terms := pool.Object.Spec.Lending
	lending := &Lending{Everyone: terms == nil || terms.Borrowers == nil, MaxPercent: pool.MaxPercent, Reclaim: v1alpha1.ReclaimNever}
	if pool.Reclaims {
		lending.Reclaim = v1alpha1.ReclaimAlways
	}
	if !lending.Everyone {
		lending.Namespaces = kube.Names(cluster.Where(state, func(n *v1.Namespace) bool { return pool.LendsToNamespace(n.Labels) }))
	}
	return lending
}

// loans holds loans by namespace.
type loans map[string]Loan

func (l loans) add(pod *v1.Pod, uninvited bool) {
	amount, loan := rules.AmountOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})), l[pod.Namespace]
	l[pod.Namespace] = Loan{pod.Namespace, loan.Pods + 1, loan.MilliCPU + amount.MilliCPU, loan.Memory + amount.Memory, uninvited}
}

// largestFirst puts a namespace's invited pods first where the two tie.
func largestFirst(invited, uninvited loans) []Loan {
	return slices.SortedStableFunc(slices.Values(slices.AppendSeq(slices.Collect(maps.Values(invited)), maps.Values(uninvited))), func(a, b Loan) int {
		return cmp.Or(cmp.Compare(b.MilliCPU, a.MilliCPU), cmp.Compare(b.Memory, a.Memory), cmp.Compare(a.Namespace, b.Namespace))
	})
}

// Borrowed returns the loans that the pool has agreed to.
func (p Pool) Borrowed() []Loan {
	return slices.DeleteFunc(slices.Clone(p.Lent), func(l Loan) bool { return l.Uninvited })
}
