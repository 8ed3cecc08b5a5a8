package controlplaneheadroom

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

// account is the figures of one control-plane node.
type account struct {
	// limit is what everything on the node may add up to. It is zero if malformed is set.
	limit     rules.Amount
	malformed error
	// controlPlane is the larger of the baseline and the static pods' requests.
	controlPlane rules.Amount
	// lent is the charges of all other pods.
	lent rules.Amount
	// live is the latest sample plus the charges of the pods that it misses. It is nil with no fresh sample.
	live *rules.Amount
}

// lendable returns how much the node lends in all.
func (a account) lendable() rules.Amount { return a.limit.Beyond(a.controlPlane) }

// charged returns the node's use by the formula.
func (a account) charged() rules.Amount { return a.controlPlane.Plus(a.lent) }

// used returns the use that decides: the formula's or the measured one, whichever is higher.
func (a account) used() rules.Amount {
	if a.live != nil {
		return a.charged().AtLeast(*a.live)
	}
	return a.charged()
}

// left returns how much more the node can lend.
func (a account) left() rules.Amount { return a.limit.Beyond(a.used()) }

// shortfall returns what the node lacks for a further charge. It is zero when the charge fits.
func (a account) shortfall(charge rules.Amount) rules.Amount {
	return a.used().Plus(charge).Beyond(a.limit)
}

// accountOf adds a node up. Preemption's dry run may have stripped mirror pods from info, but evicting one frees
// nothing, so those are read from whole.
func (pl *controlPlaneHeadroom) accountOf(info, whole fwk.NodeInfo, samples usage.Samples) account {
	node := whole.Node()
	residents := pl.sizes.Get(node.Name, node.UID, func(types.UID) *sizeCache { return &sizeCache{} }).update(pl.policy, whole)

	var a account
	a.limit, a.malformed = pl.policy.limit(info.Node())
	for _, resident := range residents {
		if resident.Static {
			a.controlPlane = a.controlPlane.Plus(resident.Requests)
		}
	}
	a.controlPlane = a.controlPlane.AtLeast(pl.policy.baseline)

	sample, sampled := samples[node.Name]
	if sampled && sample.FreshAt(time.Now()) {
		a.live = new(sample.Used)
	}
	if info != whole {
		residents = pl.policy.sizedPods(info, residents)
	}
	promised := pl.ledger.on(node.Name)
	for _, resident := range residents {
		if resident.Static {
			continue
		}
		charge := pl.chargeOf(resident).AtLeast(rules.Amount{Memory: promised[resident.pod.UID]})
		a.lent = a.lent.Plus(charge)
		if a.live != nil && pl.usage.Misses(sample, resident.pod) {
			*a.live = a.live.Plus(charge)
		}
	}
	return a
}
