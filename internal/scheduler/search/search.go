// Package search picks a pod's node tier by tier. It takes the place of kube-scheduler's own search, which scores
// a sample of all nodes and so would miss a small pool in a large cluster. Within a tier the two are alike: the
// same plugins, sample size, rotation and extenders.
package search

import (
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

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// Search is the state that one scheduler keeps between cycles. Cycles run one at a time.
type Search struct {
	snapshot *cache.Snapshot
	config   *config.KubeSchedulerConfiguration
	// reusable names the out-of-tree plugins whose results a batch may reuse.
	reusable []string
	profiles map[string]*profileState
	batches  *lru.Cache
	// cursors is where each tier's next sample starts, so that all its nodes get their turn.
	cursors [rules.TierClosed + 1]int
	// random has a fixed seed, so that a simulation gives the same answer twice.
	random  *rand.Rand
	scratch scratch
}

// New returns a search of the snapshot that the scheduler's plugins read.
func New(snapshot *cache.Snapshot, cfg *config.KubeSchedulerConfiguration, reusable ...string) *Search {
	return &Search{
		snapshot: snapshot, config: cfg, reusable: reusable,
		profiles: map[string]*profileState{}, batches: lru.New(signaturesKept), random: rand.New(rand.NewPCG(1, 1)),
	}
}

type profileState struct {
	// packs is set if the profile fills nodes up, where others spread pods out.
	packs bool
	// A batch is used only in cycles that skip these plugins.
	unbatchedFilters, unbatchedScores []string
	index                             index
}

func (s *Search) stateOf(profile framework.Framework) *profileState {
	name := profile.ProfileName()
	if s.profiles[name] == nil {
		plugins := profile.ListPlugins()
		s.profiles[name] = &profileState{
			packs: slices.ContainsFunc(s.config.Profiles, func(p config.KubeSchedulerProfile) bool {
				return p.SchedulerName == name && slices.ContainsFunc(p.PluginConfig, packs)
			}),
			unbatchedFilters: unlisted(plugins.Filter, reusableFilters, s.reusable),
			unbatchedScores:  unlisted(plugins.Score, reusableScores, s.reusable),
		}
	}
	return s.profiles[name]
}

func packs(plugin config.PluginConfig) bool {
	fit, ok := plugin.Args.(*config.NodeResourcesFitArgs)
	if !ok || fit.ScoringStrategy == nil {
		return false
	}
	if fit.ScoringStrategy.RequestedToCapacityRatio == nil {
		return fit.ScoringStrategy.Type == config.MostAllocated
	}
	shape := fit.ScoringStrategy.RequestedToCapacityRatio.Shape
	return len(shape) > 0 && shape[len(shape)-1].Score > shape[0].Score
}

// attempt is one pod's search.
type attempt struct {
	*Search
	*profileState
	profile framework.Framework
	state   fwk.CycleState
	pod     *v1.Pod
	// nodes is what the pod may use. Tiers and samples are lists of positions in it.
	nodes []fwk.NodeInfo
	// batch is nil unless results for the pod's signature can be reused.
	batch      *batch
	evaluated  int
	refusals   []refusal
	filterTime time.Duration
}

type refusal struct {
	node   string
	status *fwk.Status
}

// SchedulePod has the contract of scheduler.Scheduler's field of that name.
func (s *Search) SchedulePod(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
	all, err := s.snapshot.ListNodesInPlacement()
	if err != nil {
		return scheduler.ScheduleResult{}, err
	}
	if len(all) == 0 {
		return scheduler.ScheduleResult{}, scheduler.ErrNoNodesAvailable
	}

	allowed, status, restrictors := profile.RunPreFilterPlugins(ctx, state, queued.Pod)
	fitErr := &framework.FitError{Pod: queued.Pod, NumAllNodes: len(all), Diagnosis: framework.Diagnosis{
		NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: restrictors,
	}}
	if status.IsRejected() {
		fitErr.Diagnosis.NodeToStatus.SetAbsentNodesStatus(status)
		fitErr.Diagnosis.PreFilterMsg = status.Message()
		fitErr.Diagnosis.AddPluginStatus(status)
		return scheduler.ScheduleResult{}, fitErr
	}
	if !status.IsSuccess() {
		return scheduler.ScheduleResult{}, status.AsError()
	}

	a := &attempt{Search: s, profileState: s.stateOf(profile), profile: profile, state: state, pod: queued.Pod}
	defer a.observe()
	if result, placed := a.tryNominated(ctx); placed {
		return result, nil
	}

	ranking := plugin.RankingOf(state)
	ranking.Narrow()
	var tiers tiers
	if allowed.AllNodes() {
		a.nodes = all
		a.batch = a.batchFor(queued.PodSignature)
		tiers = a.index.tiers(all, ranking)
	} else {
		a.nodes = s.named(sets.List(allowed.NodeNames)...)
		tiers = tiersOfEach(a.nodes, ranking)
		fitErr.Diagnosis.NodeToStatus.SetAbsentNodesStatus(fwk.NewStatus(fwk.UnschedulableAndUnresolvable,
			fmt.Sprintf("node(s) didn't satisfy plugin(s) %v", sets.List(restrictors))))
	}

	// Closed nodes are filtered too, last of all, so that the pod's status and preemption have every node's reason.
	for t := rules.TierOwnPool; t <= rules.TierClosed; t++ {
		result, err := a.tryTier(ctx, t, tiers[t])
		if err != nil || result.SuggestedHost != "" {
			return result, err
		}
	}
	for _, refused := range a.refusals {
		fitErr.Diagnosis.NodeToStatus.Set(refused.node, refused.status)
		fitErr.Diagnosis.AddPluginStatus(refused.status)
	}
	return scheduler.ScheduleResult{}, fitErr
}

func (s *Search) named(names ...string) []fwk.NodeInfo {
	var nodes []fwk.NodeInfo
	for _, name := range names {
		// A pod may name nodes that don't exist.
		if info, err := s.snapshot.GetNodeInPlacement(name); err == nil {
			nodes = append(nodes, info)
		}
	}
	return nodes
}

// tryNominated tries the node on which preemption has made room for the pod, whatever its tier.
func (a *attempt) tryNominated(ctx context.Context) (scheduler.ScheduleResult, bool) {
	name := a.pod.Status.NominatedNodeName
	if name == "" || len(a.named(name)) == 0 {
		return scheduler.ScheduleResult{}, false
	}
	a.nodes = a.named(name)
	feasible, _, err := a.sample(ctx, []int32{0}, 1)
	if err == nil {
		feasible, err = a.filterByExtenders(ctx, feasible)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not evaluate the nominated node", "node", name)
	}
	return scheduler.ScheduleResult{SuggestedHost: name, EvaluatedNodes: 1, FeasibleNodes: 1}, err == nil && len(feasible) > 0
}

// tryTier returns the best of a sample of the tier, or no host if none of its nodes fits.
func (a *attempt) tryTier(ctx context.Context, t rules.Tier, positions []int32) (scheduler.ScheduleResult, error) {
	start := a.cursors[t] % max(len(positions), 1)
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
		best, err := a.best(ctx, feasible)
		if err != nil {
			return scheduler.ScheduleResult{}, err
		}
		if a.batch != nil && a.batch.reused {
			// No hard rule rests on a remembered answer: the winner is filtered again.
			if !a.filter(ctx, a.nodes[best]).IsSuccess() {
				a.batch.reset()
				a.batch = nil
				return a.tryTier(ctx, t, positions)
			}
			plugin.CountBatched(a.profile.ProfileName())
		}
		a.cursors[t] = (start + seen) % len(positions)
		return scheduler.ScheduleResult{SuggestedHost: a.nodes[best].Node().Name, EvaluatedNodes: a.evaluated, FeasibleNodes: len(feasible)}, nil
	}
	return scheduler.ScheduleResult{}, nil
}

// sampleSize is how many fitting nodes kube-scheduler would score for this pod. It goes by the whole cluster, so a
// small tier is never sampled more thinly than stock would sample it.
func (a *attempt) sampleSize() int {
	const minNodes, minPercent = 100, 5
	percent := int(ptr.Deref(a.profile.PercentageOfNodesToScore(), ptr.Deref(a.config.PercentageOfNodesToScore, 0)))
	if percent == 0 {
		percent = max(50-len(a.nodes)/125, minPercent)
	}
	return max(len(a.nodes)*percent/100, minNodes)
}

// scratch holds buffers that every cycle would otherwise allocate.
type scratch struct {
	rotated    []int32
	candidates []fwk.NodeInfo
	scores     []fwk.NodePluginScores
	raw        []fwk.PluginScore
}
