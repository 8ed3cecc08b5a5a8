package guard

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

const (
	mebibyte = 1 << 20

	// A pod counts as growing from fastGrowth, which is more than a garbage collector's usual swing. At half the
	// reserve, slowGrowth is enough.
	fastGrowth = 32 * mebibyte
	slowGrowth = 4 * mebibyte

	// A cap leaves a pod some room to go on running, and up to keptCache of the pages of its programs.
	capSlack  = 8 * mebibyte
	keptCache = 32 * mebibyte
	// leastCap leaves a pod that requests nothing enough for its sandbox.
	leastCap = 16 * mebibyte
)

// pod is what the guard knows of one pod's cgroup. Amounts are in bytes.
type pod struct {
	uid types.UID
	usage
	// growth is how much more it holds than at its lowest in the last 5 to 10 seconds.
	growth int64
	// info is nil until the API server has told of the pod.
	info *podInfo
	// capped is set while it has a cap, and cut once it has been cut back to its request.
	capped, cut bool
}

// capJustAbove returns the limit under which the pod keeps what it has, and is killed if it grows on.
func (p pod) capJustAbove() int64 { return p.held + min(p.cache, keptCache) + capSlack }

// choice is a limit to set on a pod.
type choice struct {
	pod
	limit int64
	// cutsBack is set if the limit is below what the pod holds.
	cutsBack bool
}

// choose returns the limits that may be set on a master with this much room, in the order in which to set them.
// A static or system-critical pod is never among them.
func choose(pods []pod, room, reserve int64) []choice {
	if room >= reserve {
		return nil
	}
	urgent, leastGrowth := room <= reserve/2, int64(fastGrowth)
	if urgent {
		leastGrowth = slowGrowth
	}
	var aboveRequest, unknown, cuts, withinRequest []choice
	for _, p := range pods {
		if isStatic(p.uid) || (p.info != nil && p.info.exempt) {
			continue
		}
		switch capped := (choice{pod: p, limit: p.capJustAbove()}); {
		case p.capped || p.growth < leastGrowth:
		case p.info == nil:
			unknown = append(unknown, capped)
		case p.held > p.info.request:
			aboveRequest = append(aboveRequest, capped)
		default:
			withinRequest = append(withinRequest, capped)
		}
		// A cut that frees less than a step would cost a pod and gain nothing.
		if p.info != nil && !p.cut && p.held >= max(p.info.request, leastCap)+step {
			cuts = append(cuts, choice{pod: p, limit: max(p.info.request, leastCap), cutsBack: true})
		}
	}
	for _, growing := range [][]choice{aboveRequest, unknown, withinRequest} {
		slices.SortStableFunc(growing, func(a, b choice) int { return cmp.Compare(b.growth, a.growth) })
	}
	if !urgent {
		return aboveRequest
	}
	slices.SortStableFunc(cuts, func(a, b choice) int { return cmp.Compare(b.held-b.info.request, a.held-a.info.request) })
	return slices.Concat(aboveRequest, unknown, cuts, withinRequest)
}
