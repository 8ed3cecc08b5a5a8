// Package nodeload is the scheduler plugin that prefers the node that is really idle. It only scores, and needs only metrics.k8s.io.
package nodeload

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	nodeutil "k8s.io/component-helpers/node/util"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

type nodeLoad struct {
	usage *usage.Poller
	loads plugin.Memo[loadInput, load]
	// awaitFirstList keeps the first pods after a restart from going without samples.
	awaitFirstList func()
}

var (
	_ fwk.SignPlugin      = &nodeLoad{}
	_ fwk.PreScorePlugin  = &nodeLoad{}
	_ fwk.ScorePlugin     = &nodeLoad{}
	_ fwk.ScoreExtensions = &nodeLoad{}

	_ plugin.NodeReader = &nodeLoad{}
)

// Name is the plugin's name in a scheduler config.
const Name = "NodeLoad"

const (
	// weight lets a real difference in load outvote the scores that go by requests and images, which have 1 each.
	weight = 3
	// handicap is how far a node is put below those that it must not be preferred to. It is small beside the score of a pod's own preference.
	handicap = 16

	stateKey fwk.StateKey = "PreScore" + Name
)

// A raw score holds the node's score in its low bits, and these above them.
const (
	hasReplica = 1 << (8 + iota)
	coolAndFree
	unmeasured
	scoreMask = hasReplica - 1
)

// Definition describes the plugin to Berth's own programs. A kept score may lag a sample by some seconds, and then still counts
// every pod that its own sample missed.
var Definition = &plugin.Definition{Name: Name, New: New, Args: plugin.NoArgs, Enable: enable, StableScore: true, Inputs: []plugin.Input{usage.Input}}

func enable(profile *plugin.Profile) {
	if !plugin.Packs(profile.KubeSchedulerProfile) {
		plugin.Scorer(Name, weight)(profile)
	}
}

func (*nodeLoad) Name() string { return Name }

type state struct {
	samples    usage.Samples
	now        time.Time
	estimate   rules.Amount
	controller types.UID
}

func (s *state) Clone() fwk.StateData { return s }

// SignPod leaves the pod's requests to NodeResourcesFit and ControlPlaneHeadroom, which sign them.
func (*nodeLoad) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{{Key: "berth.dev/Controller", Value: kube.ControllerUID(pod)}}, nil
}

func (pl *nodeLoad) PreScore(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	pl.awaitFirstList()
	samples := pl.usage.Current()
	if len(samples) == 0 {
		return fwk.NewStatus(fwk.Skip)
	}
	pl.loads.Trim(len(samples))
	cycleState.Write(stateKey, &state{samples, time.Now(), usage.Estimate(usage.RequestsOf(pod)), kube.ControllerUID(pod)})
	return nil
}

type loadInput struct {
	generation int64
	sample     usage.Sample
}

// load is what is known of a node without regard to a new pod.
type load struct {
	// used is the sample, plus the estimates of the pods that it can't show yet. With no sample, that is all of them.
	used, capacity rules.Amount
	controllers    []types.UID
}

func (pl *nodeLoad) loadOf(info fwk.NodeInfo, samples usage.Samples, now time.Time) (_ load, measured bool) {
	sample := samples[info.Node().Name]
	if measured = sample.FreshAt(now); !measured {
		sample = usage.Sample{}
	}
	return pl.loads.Get(info.Node().Name, loadInput{info.GetGeneration(), sample}, func(loadInput) load {
		l := load{used: sample.Used, capacity: rules.CapacityOf(info.Node())}
		for _, resident := range info.GetPods() {
			pod := resident.GetPod()
			if !measured || pod.Status.Phase == v1.PodPending || pl.usage.Misses(sample, pod) {
				requests := resident.CalculateResource().Resource
				l.used = l.used.Plus(usage.Estimate(rules.AmountIn(requests)))
			}
			if controller := kube.ControllerUID(pod); controller != "" && pod.DeletionTimestamp == nil && !slices.Contains(l.controllers, controller) {
				l.controllers = append(l.controllers, controller)
			}
		}
		return l
	}), measured
}

func (pl *nodeLoad) Score(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	l, measured := pl.loadOf(info, s.samples, s.now)
	raw := fwk.MaxScore - int64(min(l.used.Plus(s.estimate).PercentOf(l.capacity), 100))
	if slices.Contains(l.controllers, s.controller) {
		raw |= hasReplica
	} else if l.used.PercentOf(l.capacity) < rules.HotPercent {
		raw |= coolAndFree
	}
	if !measured && !justReady(info.Node(), s.now) {
		raw |= unmeasured
	}
	return raw, nil
}

// justReady reports whether the node is too new to have a sample. An older one with none may be too busy to be scraped.
func justReady(node *v1.Node, now time.Time) bool {
	_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
	return ready != nil && ready.Status == v1.ConditionTrue && now.Sub(ready.LastTransitionTime.Time) < usage.MaxAge
}

func (pl *nodeLoad) ScoreExtensions() fwk.ScoreExtensions { return pl }

// NormalizeScore puts a node with no sample below those that have one. It also puts a node that has a replica of the pod below
// every node that has none and is not hot. For that, the loads short of hot are squeezed into one handicap, so that the gap between
// two nodes never depends on a third node's load.
func (*nodeLoad) NormalizeScore(_ context.Context, _ fwk.CycleState, _ *v1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	lowestMeasured, flags := fwk.MaxScore+handicap, int64(0)
	for _, node := range scores {
		if flags |= node.Score; node.Score&unmeasured == 0 {
			lowestMeasured = min(lowestMeasured, node.Score&scoreMask)
		}
	}
	for i, node := range scores {
		score := node.Score & scoreMask
		if node.Score&unmeasured != 0 {
			score = min(score, max(lowestMeasured-handicap, 0))
		}
		if flags&hasReplica != 0 && flags&coolAndFree != 0 {
			score = squeezed(score, node.Score)
		}
		scores[i].Score = score
	}
	return nil
}

func squeezed(score, flags int64) int64 {
	const hot, coolest = fwk.MaxScore - rules.HotPercent, fwk.MaxScore - handicap
	if score >= hot || flags&coolAndFree != 0 {
		score = coolest + max(score-hot, 0)*handicap/rules.HotPercent
	} else {
		score = handicap + score*(coolest-handicap)/hot
	}
	if flags&hasReplica != 0 {
		score -= handicap
	}
	return score
}

func (pl *nodeLoad) ReadNode(_ context.Context, info fwk.NodeInfo) plugin.Reading {
	samples := pl.usage.Current()
	if l, measured := pl.loadOf(info, samples, time.Now()); measured {
		return plugin.Reading{Load: &plugin.Load{Measured: samples[info.Node().Name].Used, Expected: l.used, Capacity: l.capacity}}
	}
	return plugin.Reading{}
}

// New builds the plugin. Leave it out of a profile whose NodeResourcesFit packs nodes.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := plugin.ParseArgs(field.NewPath("args"), raw, plugin.NoArgs()); err != nil {
		return nil, err
	}
	poller := usage.Follow(handle)
	return &nodeLoad{usage: poller, awaitFirstList: sync.OnceFunc(func() { poller.Latest(ctx) })}, nil
}
