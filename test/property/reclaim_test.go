package property

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/plugin"
)

// longestChain is far more evictions than one pod's arrival sets off, unless reclaiming goes round in a circle.
const longestChain = 20

// reclaim checks the plan for a member, carries it out, and has the victims scheduled again.
func (w *world) reclaim(p *pod, chain int) int {
	if chain > longestChain {
		w.Fatalf("reclaiming does not settle under %+v", w.pools)
	}
	outcome := w.clusters[0].Try(p.object())
	plan := plugin.ReclaimOf(outcome.State)
	if outcome.Node != "" || plan == nil || plan.Node == "" {
		w.Fatalf("%+v went to %q though it could reclaim, under %+v", *p, outcome.Node, w.pools)
	}
	// The other schedulers must see the same cycles.
	for _, other := range w.clusters[1:] {
		if twin := other.Try(p.object()); twin.Node != "" {
			w.Fatalf("%+v reclaims in a batch; alone it went to %s", *p, twin.Node)
		}
	}

	n := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == plan.Node })]
	victims := slices.DeleteFunc(w.borrowers(n, p), func(other *pod) bool {
		return !slices.ContainsFunc(plan.Victims, func(victim *v1.Pod) bool { return victim.Name == other.name })
	})
	if len(victims) != len(plan.Victims) || !w.fitsWithout(n, p, victims) {
		w.Fatalf("%+v evicts %d pods from %+v, of which %d are borrowers, and then fits: %v", *p, len(plan.Victims), *n, len(victims), w.fitsWithout(n, p, victims))
	}
	w.checkFewest(n, p, victims)

	w.reclaimed++
	for _, victim := range victims {
		w.remove(w.bound[victim])
	}
	n.pods = slices.DeleteFunc(n.pods, func(other *pod) bool { return slices.Contains(victims, other) })
	placed := w.place(p, chain)
	for _, victim := range victims {
		victim.name = w.name("p")
		w.place(victim, chain+1)
	}
	return placed
}

// checkFewest fails if a victim could be spared, or if several are evicted where one pod on some worker would do.
func (w *world) checkFewest(n *node, p *pod, victims []*pod) {
	for i, victim := range victims {
		if w.fitsWithout(n, p, slices.Delete(slices.Clone(victims), i, i+1)) {
			w.Fatalf("%+v has no need to evict %+v from %+v", *p, *victim, *n)
		}
	}
	for _, other := range w.nodes {
		for _, borrower := range w.borrowers(other, p) {
			if len(victims) > 1 && !other.master && w.fitsWithout(other, p, []*pod{borrower}) {
				w.Fatalf("%+v evicts %d pods from %s, where %+v on %+v would do", *p, len(victims), n.name, *borrower, *other)
			}
		}
	}
}
