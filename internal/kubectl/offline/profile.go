package offline

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/rules/podips"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/scheduler/engine"
)

// Profile is one scheduler name's plugins. A rule that is off is nil.
type Profile struct {
	Name      string
	Headroom  engine.HeadroomRule
	Addresses engine.AddressRule
	Gate      engine.GateRule
	Taints    engine.TaintRule

	framework  framework.Framework
	preFilters []fwk.PreFilterPlugin
}

func newProfile(ctx context.Context, f framework.Framework) *Profile {
	engine.GuardPreemption(ctx, f)
	p := &Profile{Name: f.ProfileName(), framework: f}
	p.Headroom, _ = engine.PluginOf[engine.HeadroomRule](f)
	p.Addresses, _ = engine.PluginOf[engine.AddressRule](f)
	p.Gate, _ = engine.PluginOf[engine.GateRule](f)
	p.Taints, _ = engine.PluginOf[engine.TaintRule](f)
	plugins := f.EnqueueExtensions()
	for _, enabled := range f.ListPlugins().PreFilter.Enabled {
		if i := slices.IndexFunc(plugins, func(plugin fwk.EnqueueExtensions) bool { return plugin.Name() == enabled.Name }); i >= 0 {
			if preFilter, ok := plugins[i].(fwk.PreFilterPlugin); ok {
				p.preFilters = append(p.preFilters, preFilter)
			}
		}
	}
	return p
}

// Handle returns what the profile gives its plugins.
func (p *Profile) Handle() fwk.Handle { return p.framework }

// ProfileOf returns the profile that the pod names. Stock stands in for a scheduler that is not Berth.
func (s *Scheduler) ProfileOf(pod *v1.Pod) *Profile {
	if profile := s.profiles[pod.Spec.SchedulerName]; profile != nil {
		return profile
	}
	return s.Stock
}

// IsBerth reports whether Berth's config serves the scheduler name.
func (s *Scheduler) IsBerth(name string) bool {
	return slices.ContainsFunc(s.Config.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == name })
}

// Policy returns Berth's settings for control-plane nodes, or the defaults if that rule is off.
func (s *Scheduler) Policy() *headroom.Policy {
	if s.Berth.Headroom == nil {
		return defaultPolicy
	}
	return s.Berth.Headroom.HeadroomPolicy()
}

var defaultPolicy = headroom.DefaultPolicy()

// Addresses returns the state of a node's pod addresses. With that rule off, no node has a limit.
func (s *Scheduler) Addresses(info fwk.NodeInfo) podips.Account {
	if s.Berth.Addresses == nil {
		return podips.Account{Plan: podips.Plan{Source: podips.SourceNone, Addresses: podips.Unlimited}}
	}
	return s.Berth.Addresses.AddressAccount(s.ctx, info)
}

// Membership returns what the pools make of a pod.
func (s *Scheduler) Membership(pod *v1.Pod) *pools.Membership {
	var labels map[string]string
	if namespace := cluster.Get[*v1.Namespace](s.State, "", pod.Namespace); namespace != nil {
		labels = namespace.Labels
	}
	return s.Pools.MembershipOf(pod, labels)
}

// IsDaemonOrStatic reports whether the pod comes with its node: it is a static pod, or a live DaemonSet's.
func (s *Scheduler) IsDaemonOrStatic(pod *v1.Pod) bool {
	if owner := rules.DaemonSetRef(pod); owner != nil {
		set := cluster.Get[*appsv1.DaemonSet](s.State, pod.Namespace, owner.Name)
		return (set != nil && rules.DaemonSetControls(set, pod)) || s.State.Hides("daemonsets.apps")
	}
	return headroom.IsStatic(pod)
}

// Tiers returns how Berth ranks nodes for the pod, whichever scheduler the pod names.
func (s *Scheduler) Tiers(pod *v1.Pod) func(*v1.Node) rules.Tier {
	profile := s.ProfileOf(pod)
	if profile == s.Stock {
		profile = s.Berth
	}
	s.refresh()
	nodes, _ := s.snapshot.List() // A snapshot's List can't fail.
	state := framework.NewCycleState()
	for _, plugin := range profile.preFilters {
		switch plugin.(type) {
		case engine.HeadroomRule, engine.PoolRule:
			plugin.PreFilter(s.ctx, state, pod, nodes)
		}
	}
	return plugin.RankingOf(state).Tier
}

// Guests returns a node's pods other than its fixtures, in order of namespace and name.
func (s *Scheduler) Guests(info fwk.NodeInfo) []*v1.Pod {
	var guests []*v1.Pod
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); !s.IsDaemonOrStatic(pod) {
			guests = append(guests, pod)
		}
	}
	slices.SortFunc(guests, func(a, b *v1.Pod) int { return cluster.ByName(a, b) })
	return guests
}
