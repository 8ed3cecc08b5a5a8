package controlplaneheadroom

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/feed"
	"berth.dev/berth/internal/rules/headroom"
)

// HeadroomPolicy returns the parsed args, for reports.
func (pl *controlPlaneHeadroom) HeadroomPolicy() *headroom.Policy { return pl.policy }

// HeadroomAccount returns a control-plane node's figures, for reports. It is safe outside a scheduling cycle.
func (pl *controlPlaneHeadroom) HeadroomAccount(ctx context.Context, info fwk.NodeInfo) (headroom.Account, error) {
	return pl.tally(info, info, pl.samples(feed.NoWait(ctx)))
}

// account is the node's figures as Filter must see them. Preemption's dry run may have stripped mirror pods from
// info, but evicting one frees nothing, so those are read from the snapshot.
func (pl *controlPlaneHeadroom) account(info fwk.NodeInfo, samples feed.Samples) (headroom.Account, error) {
	whole := plugin.SnapshotNode(pl.handle, info)
	return pl.tally(info, whole, samples)
}

func (pl *controlPlaneHeadroom) tally(guests, whole fwk.NodeInfo, samples feed.Samples) (headroom.Account, error) {
	node := whole.Node()
	entries := pl.ledgers.Get(node.Name, node.UID, func(types.UID) *ledger { return &ledger{} }).update(pl.policy, whole)

	var account headroom.Account
	for _, resident := range entries {
		if resident.static {
			account.ControlPlane = account.ControlPlane.Plus(resident.charge)
		}
	}
	account.ControlPlane = account.ControlPlane.AtLeast(pl.policy.Baseline)

	sample, sampled := samples[node.Name]
	if sampled && sample.FreshAt(time.Now()) {
		account.Live = new(sample.Usage)
	}
	if guests != whole {
		entries = entriesOf(pl.policy, guests, entries)
	}
	for _, resident := range entries {
		if resident.static {
			continue
		}
		account.Lent = account.Lent.Plus(resident.charge)
		if account.Live != nil && pl.misses(sample, resident.pod) {
			*account.Live = account.Live.Plus(resident.charge)
		}
	}

	var err error
	account.Limit, err = pl.policy.Limit(guests.Node())
	return account, err
}

// misses asks the informer about the pod, because the scheduler's copy of one that is nominated or being bound
// doesn't show when it was placed.
func (pl *controlPlaneHeadroom) misses(sample headroom.Sample, pod *v1.Pod) bool {
	stored, err := pl.pods.Pods(pod.Namespace).Get(pod.Name)
	return err != nil || stored.UID != pod.UID || stored.Spec.NodeName == "" || sample.Misses(stored)
}

func (pl *controlPlaneHeadroom) samples(ctx context.Context) feed.Samples {
	if pl.usage == nil {
		return nil
	}
	samples, _ := pl.usage.Current(ctx) // A node with no sample falls back to the formula.
	return samples
}

func (pl *controlPlaneHeadroom) followUsage(ctx context.Context) error {
	synced := pl.handle.SharedInformerFactory().Core().V1().Nodes().Informer().HasSynced
	controlPlane := func(ctx context.Context) []string {
		cache.WaitForCacheSync(ctx.Done(), synced)
		nodes, _ := pl.nodes.List(labels.Everything()) // A lister's List can't fail.
		var names []string
		for _, node := range nodes {
			if pl.policy.IsControlPlane(node) {
				names = append(names, node.Name)
			}
		}
		return names
	}
	var err error
	pl.usage, err = feed.Usage(ctx, pl.handle.KubeConfig(), controlPlane, func() {
		pl.samplesSeen.Add(1)
		if pl.awaitsSample.Swap(false) {
			pl.requeuer.Wake()
		}
	})
	return err
}

// awaitSample has waiting pods retried at the next sample, or now if one came since the cycle read them.
func (pl *controlPlaneHeadroom) awaitSample(seen int64) {
	pl.awaitsSample.Store(true)
	if pl.samplesSeen.Load() != seen {
		pl.requeuer.Wake()
	}
}
