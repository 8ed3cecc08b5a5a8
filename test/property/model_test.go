// Package property checks the scheduler against a model of its rules, on random clusters that keep changing.
package property

import (
	"cmp"
	"slices"
)

// The model is plain arithmetic on plain structs. It shares no code with the rules, so that the two can disagree.

const (
	noRoom = 5
	// Berth's defaults, in millicores and MiB.
	baselineCPU, baselineMemory = 500, 1024
	unsizedCPU, unsizedMemory   = 100, 200
)

type node struct {
	name            string
	cpu, memory     int
	master, guarded bool
	// hostBits is the size of the pod range, or 0 for none.
	hostBits int
	zone     int
	// labels are the pool labels, any of which a pool may select.
	labels []string
	// taint is the value of a dedicated taint, if any.
	taint string
	pods  []*pod
}

type pod struct {
	name, team         string
	cpu, memory, limit int
	hostNetwork        bool
	tolerates          string
	replica            bool
	priority           int
}

type pool struct {
	name, label          string
	teams                []string
	required, lastResort bool
	// needsMemory narrows the members to the pods that request some.
	needsMemory bool
	// terms is nil for a pool that lends all to anyone, or not at all.
	terms *terms
}

type terms struct {
	// teams is nil for everyone.
	teams    []string
	percent  int
	reclaims bool
}

func (l pool) hasMember(p *pod) bool {
	return slices.Contains(l.teams, p.team) && (!l.needsMemory || p.memory+p.limit > 0)
}

func (l pool) lendsTo(n *node, p *pod) bool {
	if l.terms == nil {
		return l.lastResort
	}
	cpu, memory := p.cpu, p.memory
	for _, other := range n.pods {
		if !l.hasMember(other) {
			cpu, memory = cpu+other.cpu, memory+other.memory
		}
	}
	return (l.terms.teams == nil || slices.Contains(l.terms.teams, p.team)) &&
		(p.cpu == 0 || cpu*100 <= n.cpu*l.terms.percent) && (p.memory == 0 || memory*100 <= n.memory*l.terms.percent)
}

type model struct {
	nodes []*node
	pools map[string]pool
}

func (n *node) hasAddressesFor(pods []*pod) bool {
	held := 0
	for _, p := range pods {
		if !p.hostNetwork {
			held++
		}
	}
	return n.hostBits == 0 || held <= 1<<n.hostBits-3
}

func (n *node) hasResourcesFor(pods []*pod) bool {
	cpu, memory := 0, 0
	for _, p := range pods {
		cpu, memory = cpu+p.cpu, memory+p.memory
	}
	return cpu <= n.cpu && memory <= n.memory && len(pods) <= 110
}

func (m *model) hasWorkers() bool {
	return slices.ContainsFunc(m.nodes, func(n *node) bool { return !n.master })
}

// admitsGuest reports whether a master may take p as well.
func (m *model) admitsGuest(n *node, p *pod) bool {
	workers := m.hasWorkers()
	byLimits := workers && !n.guarded
	charge := func(p *pod) (cpu, memory int) {
		cpu, memory = p.cpu, p.memory
		if byLimits {
			memory = max(memory, p.limit)
		}
		if workers {
			return cmp.Or(cpu, unsizedCPU), cmp.Or(memory, unsizedMemory)
		}
		return cpu, memory
	}
	cpu, memory, percent := baselineCPU, baselineMemory, 100
	if workers {
		percent = 80
	}
	for _, other := range append(slices.Clone(n.pods), p) {
		c, m := charge(other)
		cpu, memory = cpu+c, memory+m
	}
	ownCPU, ownMemory := charge(p)
	// Every master here has its taint, so podSecurity holds with workers or without.
	return !p.hostNetwork && (!byLimits || p.limit > 0) && (ownCPU == 0 || cpu*100 <= n.cpu*percent) && (ownMemory == 0 || memory*100 <= n.memory*percent)
}

// tier returns 1 to 4, or noRoom if the node must not take the pod.
func (m *model) tier(n *node, p *pod) int {
	after := append(slices.Clone(n.pods), p)
	if !n.hasAddressesFor(after) || !n.hasResourcesFor(after) || (n.master && !m.admitsGuest(n, p)) {
		return noRoom
	}
	selected, own, confined, pastTaint := false, false, false, n.taint == "" || n.taint == p.tolerates
	for _, candidate := range m.pools {
		member := candidate.hasMember(p)
		confined = confined || (member && candidate.required)
		if !slices.Contains(n.labels, candidate.label) {
			continue
		}
		if !member && !candidate.lendsTo(n, p) {
			return noRoom
		}
		selected, own, pastTaint = true, own || member, pastTaint || n.taint == candidate.name
	}
	switch {
	case !pastTaint:
		return noRoom
	case own, !selected && n.taint != "":
		return 1
	case confined:
		return noRoom
	case n.master:
		return 4
	case selected:
		return 3
	default:
		return 2
	}
}

func (m *model) bestTier(p *pod) int {
	best := noRoom
	for _, n := range m.nodes {
		best = min(best, m.tier(n, p))
	}
	return best
}

// borrowers returns the pods that p may evict from the node.
func (m *model) borrowers(n *node, p *pod) []*pod {
	return slices.DeleteFunc(slices.Clone(n.pods), func(other *pod) bool {
		borrows := false
		for _, l := range m.pools {
			switch {
			case !slices.Contains(n.labels, l.label):
			case l.hasMember(other) && !l.hasMember(p):
				return true
			case l.hasMember(p) && !l.hasMember(other):
				borrows = borrows || (l.terms != nil && l.terms.reclaims)
			}
		}
		return !borrows
	})
}

func (m *model) fitsWithout(n *node, p *pod, victims []*pod) bool {
	emptier := *n
	emptier.pods = slices.DeleteFunc(slices.Clone(n.pods), func(other *pod) bool { return slices.Contains(victims, other) })
	return m.tier(&emptier, p) == 1
}

// reclaims reports whether p can get into its pool, and only by evicting borrowers.
func (m *model) reclaims(p *pod) bool {
	return m.bestTier(p) != 1 && slices.ContainsFunc(m.nodes, func(n *node) bool { return m.fitsWithout(n, p, m.borrowers(n, p)) })
}
