// Package search picks a pod's node tier by tier. It takes the place of kube-scheduler's own search, which scores
// a sample of all nodes and so would miss a small pool in a large cluster. Within a tier the two are alike: the
// same plugins, sample size, rotation and extenders.
package search

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"
	utiltrace "k8s.io/utils/trace"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/counts"
	"berth.dev/berth/internal/rules"
)

// slowCycle is the time past which kube-scheduler logs a cycle's steps.
const slowCycle = 100 * time.Millisecond

// Search is the state that one scheduler keeps between cycles. Cycles run one at a time.
type Search struct {
	// NoShortcuts has every plugin judge every node afresh, with no counts and no batches. It is for comparisons.
	NoShortcuts bool
	// MostScored, if set, is the size of the sample wherever kube-scheduler would take one.
	MostScored int
	// Only, if set, holds the only nodes to try. The others get no reason in a FitError.
	Only *fwk.PreFilterResult

	// ctx outlasts the cycles.
	ctx      context.Context
	snapshot *cache.Snapshot
	config   *config.KubeSchedulerConfiguration
	profiles map[string]*profileState
	counts   counts.Index
	batches  *lru.Cache
	cursors  cursors
	cycle    int64
	// retries counts the cycles of pods that may have been nominated.
	retries int64
	// random has a fixed seed, so that a simulation gives the same answer twice.
	random  *rand.Rand
	scratch scratch
}

// New returns a search of the snapshot that the scheduler's plugins read. It works until ctx ends.
func New(ctx context.Context, snapshot *cache.Snapshot, cfg *config.KubeSchedulerConfiguration) *Search {
	return &Search{
		ctx: ctx, snapshot: snapshot, config: cfg,
		profiles: map[string]*profileState{}, batches: lru.New(signaturesKept), cursors: cursors{byList: lru.New(cursorsKept)},
		random: rand.New(rand.NewPCG(1, 1)),
	}
}

type profileState struct {
	// packs is set if the profile fills nodes up, where others spread pods out.
	packs bool
	// profileShortcut is nil if the profile allows none.
	profileShortcut *shortcut
	classes         classes
}

func (s *Search) stateOf(profile framework.Framework) *profileState {
	name := profile.ProfileName()
	if s.profiles[name] != nil {
		return s.profiles[name]
	}
	state := &profileState{}
	s.profiles[name] = state
	at := slices.IndexFunc(s.config.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == name })
	if at < 0 {
		return state
	}
	state.packs = plugin.Packs(&s.config.Profiles[at])
	if s.NoShortcuts {
		return state
	}
	if shortcut, err := newShortcut(s.ctx, profile, &s.config.Profiles[at]); err != nil {
		klog.FromContext(s.ctx).Info("A profile's pods will be scheduled at kube-scheduler's speed", "profile", name, "cause", err)
	} else {
		state.profileShortcut = shortcut
	}
	return state
}

// podSearch is one pod's search.
type podSearch struct {
	*Search
	*profileState
	profile framework.Framework
	state   fwk.CycleState
	pod     *v1.Pod
	// nodes is the snapshot's list. Tiers and samples are lists of positions in it. The pod may use usable of them.
	nodes  []fwk.NodeInfo
	usable int

	// shortcut is nil unless the counts cover the pod. affinity and spread are then its view of them.
	shortcut *shortcut
	affinity *counts.Affinity
	spread   *counts.Spread
	// filters is the shortcut until the state is completed, or else the profile.
	filters   framework.Framework
	completed bool
	// usesCache is set while the counts and the batch may answer for a node without running the filters.
	usesCache bool
	// batch is nil unless results for the pod's signature can be reused. reused is set once a pass has been.
	batch  *batch
	reused bool
	// hasClaims is set if the pod shares its batch with pods that have other claims, and so may be refused for other reasons.
	hasClaims bool

	evaluated  int
	filterTime time.Duration
	// filterCode is Error once a Filter plugin has failed.
	filterCode fwk.Code
	trace      *utiltrace.Trace
}

// SchedulePod has the contract of scheduler.Scheduler's field of that name.
func (s *Search) SchedulePod(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
	trace := utiltrace.New("Scheduling", utiltrace.Field{Key: "namespace", Value: queued.Pod.Namespace}, utiltrace.Field{Key: "name", Value: queued.Pod.Name})
	defer trace.LogIfLong(slowCycle)

	if queued.Attempts > 1 || queued.Pod.Status.NominatedNodeName != "" {
		s.retries++
	}
	if s.snapshot.NumNodesInPlacement() == 0 {
		return scheduler.ScheduleResult{}, scheduler.ErrNoNodesAvailable
	}
	a, err := s.begin(profile, state, queued.Pod, trace)
	if err != nil {
		return scheduler.ScheduleResult{}, err
	}

	allowed, status, restrictors := a.filters.RunPreFilterPlugins(ctx, state, a.pod)
	fitErr := &framework.FitError{Pod: a.pod, NumAllNodes: s.snapshot.NumNodesInPlacement(), Diagnosis: framework.Diagnosis{
		NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: restrictors,
	}}
	if status.IsRejected() {
		fitErr.Diagnosis.NodeToStatus.SetAbsentNodesStatus(status)
		fitErr.Diagnosis.PreFilterMsg = status.Message()
		fitErr.Diagnosis.AddPluginStatus(status)
		klog.FromContext(ctx).V(5).Info("Status after running PreFilter plugins for pod", "pod", klog.KObj(a.pod), "status", status.Message())
		return scheduler.ScheduleResult{}, cmp.Or[error](a.completeState(ctx), fitErr)
	}
	if !status.IsSuccess() {
		return scheduler.ScheduleResult{}, status.AsError()
	}
	if err := a.yieldToOverriders(ctx); err != nil {
		return scheduler.ScheduleResult{}, err
	}
	if !allowed.AllNodes() {
		fitErr.Diagnosis.NodeToStatus.SetAbsentNodesStatus(fwk.NewStatus(fwk.UnschedulableAndUnresolvable,
			fmt.Sprintf("node(s) didn't satisfy plugin(s) %v", sets.List(restrictors))))
	}

	defer a.observe()
	tiers, err := a.tiers(allowed.Merge(s.Only))
	if err != nil {
		return scheduler.ScheduleResult{}, err
	}
	result, err := a.find(ctx, tiers, fitErr)
	if err == nil {
		a.markIfSpilled(tiers, result.SuggestedHost)
	}
	return result, err
}

// find returns the best node of the first tier that has one, or else fitErr.
func (a *podSearch) find(ctx context.Context, tiers tiers, fitErr *framework.FitError) (scheduler.ScheduleResult, error) {
	if result, placed := a.tryNominated(ctx); placed {
		return result, nil
	}
	if a.Only == nil {
		a.batch = a.batchFor(ctx)
	}
	// Closed nodes are filtered too, last of all, so that the pod's status and preemption have every node's reason.
	for t := rules.TierOwnPool; t <= rules.TierClosed; t++ {
		result, err := a.tryTier(ctx, tiers[t])
		if t == rules.TierOwnPool && err == nil && result.SuggestedHost == "" {
			result, err = a.tryReclaim(ctx, tiers[t], fitErr)
		}
		if err != nil || result.SuggestedHost != "" {
			return result, err
		}
	}
	for t := rules.TierOwnPool; t <= rules.TierClosed; t++ {
		result, err := a.confirmTier(ctx, tiers[t])
		if err != nil || result.SuggestedHost != "" {
			return result, err
		}
	}
	a.trace.Step("Computing predicates done")
	a.diagnose(&fitErr.Diagnosis)
	return scheduler.ScheduleResult{}, fitErr
}

func (s *Search) begin(profile framework.Framework, state fwk.CycleState, pod *v1.Pod, trace *utiltrace.Trace) (*podSearch, error) {
	nodes, err := s.snapshot.List()
	if err != nil {
		return nil, err
	}
	s.cycle++
	s.counts.Update(state, nodes)
	counts.Share(state, &s.counts)
	resize(&s.scratch.statuses, len(nodes))
	resize(&s.scratch.refusedIn, len(nodes))
	a := &podSearch{Search: s, profileState: s.stateOf(profile), profile: profile, filters: profile, state: state, pod: pod, nodes: nodes, trace: trace}
	a.takeShortcut()
	return a, nil
}

// tiers sorts the nodes that PreFilter allowed.
func (a *podSearch) tiers(allowed *fwk.PreFilterResult) (tiers, error) {
	ranking := plugin.RankingOf(a.state)
	ranking.Narrow()
	var positions []int32
	switch {
	case !allowed.AllNodes():
		positions = a.named(sets.List(allowed.NodeNames)...)
	case a.snapshot.NumNodesInPlacement() < len(a.nodes):
		// A pod group is being tried on some of the nodes.
		placement, err := a.snapshot.ListNodesInPlacement()
		if err != nil {
			return tiers{}, err
		}
		for _, info := range placement {
			positions = append(positions, a.named(info.Node().Name)...)
		}
	default:
		a.usable = len(a.nodes)
		return a.classes.tiers(a.nodes, a.counts.NodeChanges(), ranking), nil
	}
	a.usable = len(positions)
	var sorted tiers
	for _, position := range positions {
		sorted.add(ranking.Tier(a.nodes[position].Node()), position)
	}
	return sorted, nil
}

func (a *podSearch) named(names ...string) (positions []int32) {
	for _, name := range names {
		// A pod may name nodes that don't exist.
		_, err := a.snapshot.GetNodeInPlacement(name)
		if position, found := a.counts.Position(name); found && err == nil {
			positions = append(positions, position)
		}
	}
	return positions
}

// tryNominated tries the node on which preemption has made room for the pod, whatever its tier.
func (a *podSearch) tryNominated(ctx context.Context) (scheduler.ScheduleResult, bool) {
	name := a.pod.Status.NominatedNodeName
	if name == "" {
		return scheduler.ScheduleResult{}, false
	}
	feasible, _, err := a.sample(ctx, a.named(name), 1)
	if err == nil {
		feasible, err = a.filterByExtenders(ctx, feasible)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not evaluate the nominated node", "node", name)
	}
	return scheduler.ScheduleResult{SuggestedHost: name, EvaluatedNodes: 1, FeasibleNodes: 1}, err == nil && len(feasible) > 0
}

// tryTier returns the best of a sample of the tier, or no host if none of its nodes fits.
func (a *podSearch) tryTier(ctx context.Context, positions []int32) (scheduler.ScheduleResult, error) {
	if len(positions) == 0 {
		return scheduler.ScheduleResult{}, nil
	}
	start := a.cursors.start(positions)
	a.scratch.rotated = append(append(a.scratch.rotated[:0], positions[start:]...), positions[:start]...)
	// The loop goes round again only when extenders refuse a whole sample.
	for seen := 0; seen < len(positions); {
		feasible, covered, err := a.sample(ctx, a.scratch.rotated[seen:], a.sampleSize())
		if err == nil {
			feasible, err = a.filterByExtenders(ctx, feasible)
		}
		if err != nil {
			return scheduler.ScheduleResult{}, err
		}
		seen += covered
		if len(feasible) == 0 {
			continue
		}
		a.trace.Step("Computing predicates done")
		best, err := a.best(ctx, feasible)
		if err != nil {
			return scheduler.ScheduleResult{}, err
		}
		if a.reused {
			// No hard rule rests on a remembered pass: the winner is filtered again.
			if err := a.filterAll(ctx, []int32{best}); err != nil {
				return scheduler.ScheduleResult{}, err
			}
			if !a.scratch.statuses[best].IsSuccess() {
				a.batch.reset()
				a.batch, a.reused = nil, false
				return a.tryTier(ctx, positions)
			}
			plugin.CountBatched(a.profile.ProfileName())
		}
		a.trace.Step("Prioritizing done")
		a.cursors.advance(positions, start, seen)
		return scheduler.ScheduleResult{SuggestedHost: a.counts.Name(best), EvaluatedNodes: a.evaluated, FeasibleNodes: len(feasible)}, nil
	}
	return scheduler.ScheduleResult{}, nil
}

// confirmTier follows a tryTier that found no node. It has the whole profile judge the nodes that were refused with
// no reason, so that a pod waits or preempts only on the plugins' own word, and with their reasons.
func (a *podSearch) confirmTier(ctx context.Context, positions []int32) (scheduler.ScheduleResult, error) {
	if a.shortcut == nil {
		return scheduler.ScheduleResult{}, nil
	}
	if err := a.completeState(ctx); err != nil {
		return scheduler.ScheduleResult{}, err
	}
	a.usesCache = false
	defer func() { a.usesCache = true }()
	return a.tryTier(ctx, positions)
}

// diagnose adds the refusals so far. Those of a tier are whole once it is confirmed.
func (a *podSearch) diagnose(diagnosis *framework.Diagnosis) {
	for position, cycle := range a.scratch.refusedIn {
		if status := a.scratch.statuses[position]; cycle == a.cycle {
			diagnosis.NodeToStatus.Set(a.counts.Name(int32(position)), status)
			diagnosis.AddPluginStatus(status)
		}
	}
}

// sampleSize is how many fitting nodes kube-scheduler would score for this pod. It goes by the whole cluster, so a
// small tier is never sampled more thinly than stock would sample it.
func (a *podSearch) sampleSize() int {
	const minNodes, minPercent = 100, 5
	if a.MostScored > 0 && len(a.nodes) > minNodes {
		return a.MostScored
	}
	percent := int(ptr.Deref(a.profile.PercentageOfNodesToScore(), ptr.Deref(a.config.PercentageOfNodesToScore, 0)))
	if percent == 0 {
		percent = max(50-a.usable/125, minPercent)
	}
	return max(a.usable*percent/100, minNodes)
}

// scratch holds buffers that every cycle would otherwise allocate.
type scratch struct {
	// These go by position. A status is a refusal of this cycle's where refusedIn has the cycle's number.
	statuses  []*fwk.Status
	refusedIn []int64

	rotated, feasible, unknown []int32
	round                      []int
	// These go by a node's place in the sample.
	totals, scores []int64
	list           fwk.NodeScoreList
}

// resize gives a buffer a length, and leaves in it whatever it held.
func resize[S ~[]E, E any](buffer *S, length int) S {
	*buffer = slices.Grow((*buffer)[:0], length)[:length]
	return *buffer
}
