package search

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
)

const (
	// signaturesKept lets the pods of that many workloads arrive interleaved and still be batched.
	signaturesKept = 64
	// batchLife bounds how long an entry can lag behind an input that no node's generation reflects.
	batchLife = 10 * time.Second
)

// batch remembers, for the pods of one signature, which nodes passed the filters and what their raw scores were.
// An entry holds while its node's generation does, a number that the scheduler never reuses. Refusals are never
// remembered, so a better tier is always looked at as it is now.
//
// Unlike the framework's own batch, it fixes no list of candidates: each pod gets the sample and the choice that it
// would get alone. A nil batch remembers nothing.
type batch struct {
	started time.Time
	// classifiers change with the pools, which makes the entries stale.
	classifiers []plugin.Classifier
	// passed and scored hold the generation at which each position last did so.
	passed, scored []int64
	// names saves reading each scored Node, which is seldom in the CPU's cache.
	names []string
	// raw holds a score from each of plugins for each position, for cycles that skip the plugins in skipped.
	raw     []int64
	plugins []string
	skipped sets.Set[string]
	// reused is set when the current cycle has used a remembered pass.
	reused bool
}

// These in-tree plugins judge a node by that node and the pod's signature alone. A result is reused only in a cycle
// that skips every other plugin. VolumeBinding and DynamicResources score 0 unless their Filter has run.
var (
	reusableFilters = []string{names.NodeName, names.NodeUnschedulable, names.TaintToleration, names.NodeAffinity,
		names.NodePorts, names.NodeResourcesFit, names.NodeDeclaredFeatures}
	reusableScores = []string{names.TaintToleration, names.NodeAffinity, names.NodeResourcesFit,
		names.NodeResourcesBalancedAllocation, names.ImageLocality, names.VolumeBinding, names.DynamicResources}
)

// unlisted returns the enabled plugins that are in none of the lists.
func unlisted(set config.PluginSet, lists ...[]string) []string {
	enabled := sets.New[string]()
	for _, plugin := range set.Enabled {
		enabled.Insert(plugin.Name)
	}
	return enabled.Delete(slices.Concat(lists...)...).UnsortedList()
}

// batchFor returns the signature's batch, or nil if the pod must be scheduled alone.
func (a *attempt) batchFor(signature fwk.PodSignature) *batch {
	state, nodes := a.state, len(a.nodes)
	// A pod group's cycle changes nodes without moving their generations.
	if signature == nil || !state.GetSkipFilterPlugins().HasAll(a.unbatchedFilters...) || state.IsPodGroupSchedulingCycle() {
		return nil
	}
	known, found := a.batches.Get(string(signature))
	if !found {
		// Most signatures are seen once, so the tables wait for a second pod.
		a.batches.Add(string(signature), &batch{})
		return nil
	}
	b := known.(*batch)
	if len(b.passed) != nodes {
		*b = batch{passed: make([]int64, nodes), scored: make([]int64, nodes), names: make([]string, nodes)}
	}
	if classifiers := plugin.RankingOf(state).Classifiers(); time.Since(b.started) > batchLife || !slices.Equal(classifiers, b.classifiers) {
		b.reset()
		b.classifiers = classifiers
	}
	b.reused = false
	return b
}

func (b *batch) reset() {
	b.started = time.Now()
	clear(b.passed)
	clear(b.scored)
}

func (b *batch) sawPass(position int32, info fwk.NodeInfo) bool {
	if b == nil || b.passed[position] != info.GetGeneration() {
		return false
	}
	b.reused = true
	return true
}

// notePass is safe to call for different positions at once.
func (b *batch) notePass(position int32, info fwk.NodeInfo) {
	if b != nil {
		b.passed[position] = info.GetGeneration()
	}
}

// holdsScores reports whether raw scores can be reused in this cycle. Call it after PreScore.
func (b *batch) holdsScores(skipped sets.Set[string], unbatched []string) bool {
	if b == nil || !skipped.HasAll(unbatched...) {
		return false
	}
	if !skipped.Equal(b.skipped) {
		b.skipped, b.plugins, b.raw = skipped, nil, nil
		clear(b.scored)
	}
	return true
}

func (b *batch) sawScores(position int32, info fwk.NodeInfo) bool {
	return b.scored[position] == info.GetGeneration()
}

func (b *batch) noteScores(position int32, info fwk.NodeInfo, scores []fwk.PluginScore) {
	if b.raw == nil {
		b.raw = make([]int64, len(b.scored)*len(scores))
		for _, score := range scores {
			b.plugins = append(b.plugins, score.Name)
		}
	}
	for i, score := range scores {
		b.raw[int(position)*len(b.plugins)+i] = score.Score
	}
	b.scored[position], b.names[position] = info.GetGeneration(), info.Node().Name
}

func (b *batch) appendScores(scores []fwk.PluginScore, position int32) []fwk.PluginScore {
	for i, name := range b.plugins {
		scores = append(scores, fwk.PluginScore{Name: name, Score: b.raw[int(position)*len(b.plugins)+i]})
	}
	return scores
}
