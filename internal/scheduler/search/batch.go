package search

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

const (
	// signaturesKept lets the pods of that many workloads arrive interleaved and still be batched. In a large cluster
	// fewer are kept, so that their tables have no more than entriesKept entries, or some 12 MiB.
	signaturesKept = 1024
	entriesKept    = 320_000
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
	// reasons holds the status of each refusal since the last reset. lastReason is the newest of them.
	reasons    []*fwk.Status
	lastReason *fwk.Status
	reserved   map[int32]reservation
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
	// These are nearly as good for pods whose claims are bound to volumes that are alike.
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
	signed, allBound := a.withoutIdentity()
	a.hasClaims = allBound
	for _, name := range a.shortcut.unbatchedFilters {
		if !a.state.GetSkipFilterPlugins().Has(name) && (!allBound || !slices.Contains(volumeFilters, name)) {
			return nil
		}
	}
	signature := a.shortcut.sign(ctx, signed)
	if signature == nil {
		return nil
	}
	known, found := a.batches.Get(string(signature))
	if !found {
		// Most signatures are seen once, so the tables wait for a second pod.
		a.batches.Add(string(signature), &batch{})
		for a.batches.Len() > max(entriesKept/len(a.nodes), 1) {
			a.batches.RemoveOldest()
		}
		return nil
	}
	b := known.(*batch)
	if nodes := len(a.nodes); len(b.judged) != nodes {
		*b = batch{judged: make([]int64, nodes), reasons: make([]*fwk.Status, nodes), reserved: map[int32]reservation{}, scored: make([]int64, nodes)}
	}
	if classifiers := plugin.RankingOf(a.state).Classifiers(); time.Since(b.started) > batchLife || !slices.Equal(classifiers, b.classifiers) {
		b.reset()
		b.classifiers = classifiers
	}
	return b
}

// withoutIdentity returns the pod without what tells it from the other replicas of a StatefulSet or an indexed Job: their
// numbered labels are gone, and each claim is named after the nodes that its volume can reach. It also reports whether
// the pod has claims, and all of them are bound.
func (a *podSearch) withoutIdentity() (_ *v1.Pod, allBound bool) {
	pod, core := *a.pod, a.profile.SharedInformerFactory().Core().V1()
	pod.Labels, pod.Spec.Volumes = maps.Clone(pod.Labels), slices.Clone(pod.Spec.Volumes)
	for _, key := range []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation} {
		delete(pod.Labels, key)
	}
	for i, volume := range pod.Spec.Volumes {
		if volume.Ephemeral != nil {
			return &pod, false
		}
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := core.PersistentVolumeClaims().Lister().PersistentVolumeClaims(pod.Namespace).Get(volume.PersistentVolumeClaim.ClaimName)
		if err != nil || claim.Status.Phase != v1.ClaimBound {
			return &pod, false
		}
		bound, err := core.PersistentVolumes().Lister().Get(claim.Spec.VolumeName)
		if err != nil {
			return &pod, false
		}
		// A volume that many pods may share is counted once on a node, so it is like no other.
		likeness := bound.Name
		if bound.Spec.CSI != nil && !slices.Contains(bound.Spec.AccessModes, v1.ReadWriteMany) && !slices.Contains(bound.Spec.AccessModes, v1.ReadOnlyMany) {
			likeness = fmt.Sprint(bound.Spec.CSI.Driver, bound.Spec.NodeAffinity, bound.Labels)
		}
		pod.Spec.Volumes[i].PersistentVolumeClaim, allBound = &v1.PersistentVolumeClaimVolumeSource{ClaimName: likeness}, true
	}
	return &pod, allBound
}

// reset keeps the refusals, which can't go stale. Their reasons can, since an earlier plugin may refuse as well by now.
func (b *batch) reset() {
	b.started = time.Now()
	for position, judged := range b.judged {
		b.judged[position] = min(judged, 0)
	}
	clear(b.reasons)
	clear(b.reserved)
	clear(b.scored)
}

func (b *batch) noteStatus(position int32, generation int64, status *fwk.Status) {
	if status.IsSuccess() {
		b.judged[position] = generation
	} else if status.IsRejected() && slices.Contains(lastingRefusers, status.Plugin()) {
		// Equal statuses share their memory.
		if b.lastReason == nil || status.Code() != b.lastReason.Code() || !slices.Equal(status.Reasons(), b.lastReason.Reasons()) {
			b.lastReason = status
		}
		b.judged[position], b.reasons[position] = -generation, b.lastReason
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
