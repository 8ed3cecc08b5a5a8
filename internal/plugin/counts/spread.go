package counts

import (
	"math"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"
)

// The maxSkew of Kubernetes' two default constraints.
const (
	defaultHostSkew = 3
	defaultZoneSkew = 5
)

// Spread is PodTopologySpread's view of one pod.
type Spread struct {
	index *Index
	hard  []hardConstraint
	soft  []softConstraint
}

type hardConstraint struct {
	*tally
	// most is the highest count of a domain that can take the pod.
	most int64
}

type softConstraint struct {
	*partition
	siblings *group
	// domainCounts is nil for the hostname, where a node is scored by its own pods alone.
	domainCounts *tally
	maxSkew      int32
}

// Spread applies a pod's own constraints. It fails for a pod that is left to PodTopologySpread: one with a malformed
// constraint, with too many, or with one that honours taints, since what is lifted changes from tier to tier.
func (x *Index) Spread(pod *v1.Pod) (_ *Spread, ok bool) {
	constraints := pod.Spec.TopologySpreadConstraints
	if len(constraints) > maxTerms {
		return nil, false
	}
	// A node counts only if it has the keys of all the hard constraints, or of all the soft ones.
	keys := map[v1.UnsatisfiableConstraintAction][]string{}
	for _, c := range constraints {
		keys[c.WhenUnsatisfiable] = append(keys[c.WhenUnsatisfiable], c.TopologyKey)
	}
	s := &Spread{index: x}
	for _, c := range constraints {
		selector, err := selectorOf(&c, pod)
		if err != nil || ptr.Deref(c.NodeTaintsPolicy, v1.NodeInclusionPolicyIgnore) == v1.NodeInclusionPolicyHonor {
			return nil, false
		}
		in := scope{keys: keys[c.WhenUnsatisfiable]}
		if ptr.Deref(c.NodeAffinityPolicy, v1.NodeInclusionPolicyHonor) == v1.NodeInclusionPolicyHonor {
			in.affinityOf = pod
		}
		switch siblings := x.siblings(pod.Namespace, selector); c.WhenUnsatisfiable {
		case v1.ScheduleAnyway:
			s.addSoft(siblings, c.TopologyKey, in, c.MaxSkew)
		case v1.DoNotSchedule:
			t := x.tally(siblings, x.partition(c.TopologyKey, in))
			most := t.fewest(ptr.Deref(c.MinDomains, 1)) + int64(c.MaxSkew)
			if selector.Matches(labels.Set(pod.Labels)) {
				most--
			}
			s.hard = append(s.hard, hardConstraint{t, most})
		}
	}
	return s, true
}

// DefaultSpread applies Kubernetes' default constraints, which need no node to have a zone.
func (x *Index) DefaultSpread(pod *v1.Pod, selector labels.Selector) *Spread {
	s, siblings := &Spread{index: x}, x.siblings(pod.Namespace, selector)
	s.addSoft(siblings, v1.LabelHostname, scope{}, defaultHostSkew)
	s.addSoft(siblings, v1.LabelTopologyZone, scope{affinityOf: pod}, defaultZoneSkew)
	return s
}

func (s *Spread) addSoft(siblings *group, topology string, in scope, maxSkew int32) {
	c := softConstraint{siblings: siblings, maxSkew: maxSkew}
	if topology == v1.LabelHostname {
		c.partition = s.index.partition(topology, scope{keys: in.keys})
	} else {
		c.partition = s.index.partition(topology, in)
		c.domainCounts = s.index.tally(siblings, c.partition)
	}
	s.soft = append(s.soft, c)
}

func selectorOf(c *v1.TopologySpreadConstraint, pod *v1.Pod) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(c.LabelSelector)
	if err != nil {
		return nil, err
	}
	for _, key := range c.MatchLabelKeys {
		if value, found := pod.Labels[key]; found {
			same, _ := labels.SelectorFromValidatedSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	return selector, nil
}

// siblings leaves out terminating pods, and takes the empty selector to match no pod, as PodTopologySpread does.
func (x *Index) siblings(namespace string, selector labels.Selector) *group {
	return x.selected("spread\n"+namespace+"\n"+describe(selector), namespace, x.anchorOf(selector), func(pod *v1.Pod) bool {
		return pod.Namespace == namespace && pod.DeletionTimestamp == nil && !selector.Empty() && selector.Matches(labels.Set(pod.Labels))
	})
}

// fewest returns the lowest count of an eligible domain, or 0 while there are too few of those.
func (t *tally) fewest(minDomains int32) int64 {
	if len(t.eligible) < int(minDomains) {
		return 0
	}
	fewest := int32(math.MaxInt32)
	for _, domain := range t.eligible {
		fewest = min(fewest, t.inDomain[domain])
	}
	return int64(fewest)
}

// Fits reports whether PodTopologySpread's Filter passes the node.
func (s *Spread) Fits(position int32) bool {
	for _, c := range s.hard {
		if at := c.places[position]; !at.hasLabel || int64(c.inDomain[at.domain]) > c.most {
			return false
		}
	}
	return true
}

// Score writes PodTopologySpread's normalized score of each candidate, or reports that it has none for the pod.
func (s *Spread) Score(candidates []int32, scores []int64) (scored bool) {
	if len(s.soft) == 0 {
		return false
	}
	weights := make([]float64, len(s.soft))
	for i, c := range s.soft {
		weights[i] = math.Log(float64(c.domainsAmong(candidates) + 2))
	}
	// All the soft constraints ask for the same keys. A node that lacks one scores 0.
	places := s.soft[0].places
	least, most := int64(math.MaxInt64), int64(0)
	for i, position := range candidates {
		if places[position].hasAllKeys {
			scores[i] = s.crowding(position, weights)
			least, most = min(least, scores[i]), max(most, scores[i])
		}
	}
	for i, position := range candidates {
		switch {
		case !places[position].hasAllKeys:
			scores[i] = 0
		case most == 0:
			scores[i] = fwk.MaxScore
		default:
			scores[i] = fwk.MaxScore * (most + least - scores[i]) / most
		}
	}
	return true
}

func (c softConstraint) domainsAmong(candidates []int32) (domains int) {
	var seen []bool
	if c.domainCounts != nil {
		seen = make([]bool, c.domains)
	}
	for _, position := range candidates {
		switch at := c.places[position]; {
		case !at.hasAllKeys:
		case seen == nil:
			domains++
		case !seen[at.domain]:
			seen[at.domain] = true
			domains++
		}
	}
	return domains
}

func (s *Spread) crowding(position int32, weights []float64) int64 {
	var sum float64
	for i := range s.soft {
		c := &s.soft[i]
		if !c.places[position].hasLabel {
			continue
		}
		var count int32
		if c.domainCounts == nil {
			count = c.siblings.onNode[s.index.nodes[position]]
		} else {
			count = c.domainCounts.around(position)
		}
		sum += float64(count)*weights[i] + float64(c.maxSkew-1)
	}
	return int64(math.Round(sum))
}
