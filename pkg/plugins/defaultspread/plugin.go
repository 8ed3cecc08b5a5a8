// Package defaultspread is the scheduler plugin that spreads a workload's replicas over nodes and zones. It gives the
// scores of PodTopologySpread's system defaults, but keeps its counts between cycles, and so can sign pods.
package defaultspread

import (
	"context"
	"errors"
	"fmt"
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
	"berth.dev/berth/internal/plugin/counts"
)

type defaultSpread struct {
	handle fwk.Handle
	// siblings selects the pods that a pod should be spread from.
	siblings func(*v1.Pod) labels.Selector
	// ownIndex serves in a scheduler without Berth's search, which lends its own.
	ownIndex counts.Index
}

var (
	_ fwk.SignPlugin      = &defaultSpread{}
	_ fwk.PreScorePlugin  = &defaultSpread{}
	_ fwk.ScorePlugin     = &defaultSpread{}
	_ fwk.ScoreExtensions = &defaultSpread{}
)

// Name is the plugin's name in a scheduler config.
const Name = "DefaultSpread"

const stateKey fwk.StateKey = "PreScore" + Name

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{Name: Name, New: New, Args: plugin.NoArgs, Enable: enable, StableScore: true}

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

// state holds each candidate's normalized score, in the order that PreScore was given them.
type state struct {
	index      *counts.Index
	candidates []int32
	scores     []int64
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
	index := counts.Shared(cycleState)
	if index == nil {
		nodes, err := pl.handle.SnapshotSharedLister().NodeInfos().List()
		if err != nil {
			return fwk.AsStatus(fmt.Errorf("listing nodes: %w", err))
		}
		index = &pl.ownIndex
		index.Update(cycleState, nodes)
	}
	positions, found := index.Positions(candidates)
	if !found {
		return fwk.AsStatus(errors.New("a node to be scored is not in the snapshot"))
	}
	s := &state{index: index, candidates: positions, scores: make([]int64, len(positions))}
	index.DefaultSpread(pod, selector).Score(positions, s.scores)
	cycleState.Write(stateKey, s)
	return nil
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
	for i := range scores {
		// The framework keeps the candidates' order from PreScore to here, in a batch as well.
		if i >= len(s.candidates) || s.index.Name(s.candidates[i]) != scores[i].Name {
			return fwk.AsStatus(fmt.Errorf("node %q was scored out of the order that PreScore saw", scores[i].Name))
		}
		scores[i].Score = s.scores[i]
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
