package search

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

const (
	// signaturesKept lets the pods of that many workloads arrive interleaved and still be batched.
	signaturesKept = 64
	// batchLife bounds how long an entry can lag behind an input that no node's generation reflects.
	batchLife = 10 * time.Second
)

// batch remembers, for the pods of one signature, how the shortcut's filters judged each node and what its raw scores
// were. An entry holds while its node's generation does.
//
// Unlike the framework's own batch, it fixes no list of candidates: each pod gets its own sample and its own choice.
type batch struct {
	started time.Time
	// classifiers change with the pools, which makes the entries stale.
	classifiers []plugin.Classifier
	// judged holds the generation at which each position passed, or minus that at which it was refused.
	judged []int64
	// scored holds the generation at which each position was scored.
	scored []int64
	// raw holds each position's score from each of plugins, for cycles that skip the plugins in skipped.
	raw     [][]int32
	plugins []string
	skipped sets.Set[string]
}

// These in-tree plugins judge a node by that node and the pod's signature alone. A result is reused only in a cycle
// that skips every other plugin. VolumeBinding and DynamicResources score 0 unless their Filter has run.
var (
	reusableFilters = []string{names.NodeName, names.NodeUnschedulable, names.TaintToleration, names.NodeAffinity,
		names.NodePorts, names.NodeResourcesFit, names.NodeDeclaredFeatures}
	reusableScores = []string{names.TaintToleration, names.NodeAffinity, names.NodeResourcesFit,
		names.NodeResourcesBalancedAllocation, names.ImageLocality, names.VolumeBinding, names.DynamicResources}
	// These are as good for pods that share the same bound claims.
	volumeFilters = []string{names.VolumeRestrictions, names.NodeVolumeLimits, names.VolumeBinding, names.VolumeZone}
	// A pass that has gone stale is caught when the winner is filtered again, but a stale refusal would cost a pod its
	// tier. So only these plugins' refusals are remembered: nothing else can lift them, and a signature has all they read.
	lastingRefusers = []string{names.NodeResourcesFit, names.NodeAffinity}
)

// unlisted returns the enabled plugins that are neither listed, nor Berth's and accepted by reusable.
func unlisted(set config.PluginSet, listed []string, reusable func(*plugin.Definition) bool) (others []string) {
	for _, enabled := range set.Enabled {
		if definition := schedconfig.Plugin(enabled.Name); !slices.Contains(listed, enabled.Name) && (definition == nil || !reusable(definition)) {
			others = append(others, enabled.Name)
		}
	}
	return others
}

// batchFor returns the pod's batch, or nil if it must be scheduled alone.
func (a *podSearch) batchFor(ctx context.Context) *batch {
	if a.shortcut == nil {
		return nil
	}
	claims, allBound := a.boundClaims()
	for _, name := range a.shortcut.unbatchedFilters {
		if !a.state.GetSkipFilterPlugins().Has(name) && (!allBound || !slices.Contains(volumeFilters, name)) {
			return nil
		}
	}
	signature := a.shortcut.sign(ctx, a.pod)
	if signature == nil {
		return nil
	}
	signature = append(signature, claims...)
	known, found := a.batches.Get(string(signature))
	if !found {
		// Most signatures are seen once, so the tables wait for a second pod.
		a.batches.Add(string(signature), &batch{})
		return nil
	}
	b := known.(*batch)
	if nodes := len(a.nodes); len(b.judged) != nodes {
		*b = batch{judged: make([]int64, nodes), scored: make([]int64, nodes)}
	}
	if classifiers := plugin.RankingOf(a.state).Classifiers(); time.Since(b.started) > batchLife || !slices.Equal(classifiers, b.classifiers) {
		b.reset()
		b.classifiers = classifiers
	}
	return b
}

// boundClaims names the pod's claims, and reports whether it has some, and all of them have their volumes.
func (a *podSearch) boundClaims() (key string, allBound bool) {
	for _, volume := range a.pod.Spec.Volumes {
		if volume.Ephemeral != nil {
			return "", false
		}
		if source := volume.PersistentVolumeClaim; source != nil {
			claim, err := a.profile.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(a.pod.Namespace).Get(source.ClaimName)
			if err != nil || claim.Status.Phase != v1.ClaimBound {
				return "", false
			}
			key += "\n" + claim.Spec.VolumeName
		}
	}
	return key, key != ""
}

// reset keeps the refusals, which can't go stale.
func (b *batch) reset() {
	b.started = time.Now()
	for position, judged := range b.judged {
		b.judged[position] = min(judged, 0)
	}
	clear(b.scored)
}

func (b *batch) noteStatus(position int32, generation int64, status *fwk.Status) {
	if status.IsSuccess() {
		b.judged[position] = generation
	} else if status.IsRejected() && slices.Contains(lastingRefusers, status.Plugin()) {
		b.judged[position] = -generation
	}
}

// skip discards the scores if the cycle skips other plugins than the last did.
func (b *batch) skip(skipped sets.Set[string]) {
	if !skipped.Equal(b.skipped) {
		b.skipped, b.plugins, b.raw = skipped, nil, nil
		clear(b.scored)
	}
}

func (b *batch) noteScores(position int32, generation int64, scores []fwk.PluginScore) {
	for _, score := range scores[len(b.plugins):] {
		b.plugins, b.raw = append(b.plugins, score.Name), append(b.raw, nil)
	}
	for i, score := range scores {
		// Most plugins give every node 0, and need no table.
		if b.raw[i] == nil && score.Score != 0 {
			b.raw[i] = make([]int32, len(b.scored))
		}
		if b.raw[i] != nil {
			b.raw[i][position] = int32(score.Score)
		}
	}
	b.scored[position] = generation
}
