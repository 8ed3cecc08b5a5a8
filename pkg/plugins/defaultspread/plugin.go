// Package defaultspread is the scheduler plugin that spreads a workload's replicas over nodes and zones. It gives the
// scores of PodTopologySpread's system defaults, but keeps its counts between cycles, and so can sign pods.
package defaultspread

import (
	"context"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
)

type defaultSpread struct {
	handle fwk.Handle
	// siblings selects the pods that a pod should be spread from.
	siblings      func(*v1.Pod) labels.Selector
	podCountCache podCountCache
	places        places
}

var (
	_ fwk.SignPlugin      = &defaultSpread{}
	_ fwk.PreScorePlugin  = &defaultSpread{}
	_ fwk.ScorePlugin     = &defaultSpread{}
	_ fwk.ScoreExtensions = &defaultSpread{}
)

// Name is the plugin's name in a scheduler config.
const Name = "DefaultSpread"

const (
	// The maxSkew of Kubernetes' two default constraints.
	hostSkew = 3
	zoneSkew = 5

	stateKey fwk.StateKey = "PreScore" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{Name: Name, New: New, Args: plugin.NoArgs, Enable: enable}

// enable takes PodTopologySpread's system defaults over, where the profile uses them.
func enable(profile *plugin.Profile) {
	plugins := profile.Plugins
	at := slices.IndexFunc(profile.PluginConfig, func(entry config.PluginConfig) bool { return entry.Name == names.PodTopologySpread })
	if at < 0 || !profile.RunsAt(plugins.Score, names.PodTopologySpread) || !profile.RunsAt(plugins.PreScore, names.PodTopologySpread) {
		return
	}
	args, ok := profile.PluginConfig[at].Args.(*config.PodTopologySpreadArgs)
	if !ok || args.DefaultingType != config.SystemDefaulting || len(args.DefaultConstraints) > 0 {
		return
	}
	for _, set := range []config.PluginSet{plugins.MultiPoint, plugins.PreScore, plugins.Score} {
		if plugin.Disables(set, Name, "*") {
			return
		}
	}
	stock := slices.Concat(plugins.Score.Enabled, plugins.MultiPoint.Enabled)
	plugin.Insert(&plugins.MultiPoint, config.Plugin{Name: Name, Weight: stock[plugin.IndexOf(stock, names.PodTopologySpread)].Weight}, "")
	args.DefaultingType = config.ListDefaulting
}

func (*defaultSpread) Name() string { return Name }

// state holds each candidate's crowding, in the order that PreScore was given them.
type state struct {
	crowding fwk.NodeScoreList
}

func (s *state) Clone() fwk.StateData { return s }

// SignPod has nothing to sign. What a batch reuses is the raw score, which is always zero: the real one is worked
// out afresh for each pod, in PreScore and NormalizeScore.
func (*defaultSpread) SignPod(context.Context, *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return nil, nil
}

func (pl *defaultSpread) PreScore(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, candidates []fwk.NodeInfo) *fwk.Status {
	if len(pod.Spec.TopologySpreadConstraints) > 0 {
		return fwk.NewStatus(fwk.Skip)
	}
	selector := pl.siblings(pod)
	if selector.Empty() {
		return fwk.NewStatus(fwk.Skip)
	}
	nodes, err := pl.handle.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return fwk.AsStatus(fmt.Errorf("listing nodes: %w", err))
	}
	var counts *podCounts
	if cycleState.IsPodGroupSchedulingCycle() {
		// Such a cycle adds pods to the snapshot without moving a node's generation.
		counts = newPodCounts(pod, selector)
	} else {
		counts = pl.podCountCache.of(pod, selector)
	}
	counts.refresh(nodes)
	pl.places.trim(len(nodes))
	cycleState.Write(stateKey, &state{crowding: pl.crowding(counts, candidates)})
	return nil
}

// crowding weighs each count by the logarithm of the number of domains, as PodTopologySpread does.
func (pl *defaultSpread) crowding(counts *podCounts, candidates []fwk.NodeInfo) fwk.NodeScoreList {
	places := make([]place, len(candidates))
	for i, info := range candidates {
		places[i] = pl.places.of(info.Node())
	}
	inZone, seen, zones := make([]int, len(pl.places.zones)), make([]bool, len(pl.places.zones)), 0
	for _, place := range places {
		if !seen[place.zone] {
			inZone[place.zone], seen[place.zone] = counts.perZone[pl.places.zones[place.zone]], true
			zones++
		}
	}
	hostWeight, zoneWeight := math.Log(float64(len(candidates)+2)), math.Log(float64(zones+2))

	scores := make(fwk.NodeScoreList, len(candidates))
	for i, info := range candidates {
		var score float64
		if places[i].hasHostname {
			score += float64(counts.siblingsOn(info))*hostWeight + (hostSkew - 1)
		}
		if places[i].hasZone {
			score += float64(inZone[places[i].zone])*zoneWeight + (zoneSkew - 1)
		}
		scores[i] = fwk.NodeScore{Name: info.Node().Name, Score: int64(math.Round(score))}
	}
	return scores
}

func (*defaultSpread) Score(context.Context, fwk.CycleState, *v1.Pod, fwk.NodeInfo) (int64, *fwk.Status) {
	return 0, nil
}

func (pl *defaultSpread) ScoreExtensions() fwk.ScoreExtensions { return pl }

func (*defaultSpread) NormalizeScore(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, scores fwk.NodeScoreList) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	least, most := int64(math.MaxInt64), int64(0)
	for _, node := range s.crowding {
		least, most = min(least, node.Score), max(most, node.Score)
	}
	for i := range scores {
		// The framework keeps the candidates' order from PreScore to here, in a batch as well.
		if i >= len(s.crowding) || s.crowding[i].Name != scores[i].Name {
			return fwk.AsStatus(fmt.Errorf("node %q was scored out of the order that PreScore saw", scores[i].Name))
		}
		scores[i].Score = fwk.MaxScore
		if most > 0 {
			scores[i].Score = fwk.MaxScore * (most + least - s.crowding[i].Score) / most
		}
	}
	return nil
}

// ValidateArgs checks that the plugin is given no args. path is where they would stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, plugin.NoArgs())
}

// New builds the plugin. Give PodTopologySpread `defaultingType: List` and no default constraints beside it.
func New(_ context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := ValidateArgs(field.NewPath("args"), raw); err != nil {
		return nil, err
	}
	core, apps := handle.SharedInformerFactory().Core().V1(), handle.SharedInformerFactory().Apps().V1()
	services, controllers := core.Services().Lister(), core.ReplicationControllers().Lister()
	replicaSets, statefulSets := apps.ReplicaSets().Lister(), apps.StatefulSets().Lister()
	return &defaultSpread{handle: handle, siblings: func(pod *v1.Pod) labels.Selector {
		return helper.DefaultSelector(pod, services, controllers, replicaSets, statefulSets)
	}}, nil
}
