package simulator

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Profile is one scheduler name's plugins.
type Profile struct {
	Name       string
	Explainers []plugin.Explainer

	framework     framework.Framework
	preFilters    []fwk.PreFilterPlugin
	startCheckers []plugin.StartChecker
	// checksResources is set if NodeResourcesFit is among the filters.
	checksResources bool
}

func newProfile(f framework.Framework) *Profile {
	p := &Profile{Name: f.ProfileName(), Explainers: plugin.All[plugin.Explainer](f), framework: f, startCheckers: plugin.All[plugin.StartChecker](f)}
	p.checksResources = plugin.IndexOf(f.ListPlugins().Filter.Enabled, names.NodeResourcesFit) >= 0
	for _, enabled := range f.ListPlugins().PreFilter.Enabled {
		if preFilter, ok := plugin.Named[fwk.PreFilterPlugin](f, enabled.Name); ok {
			p.preFilters = append(p.preFilters, preFilter)
		}
	}
	return p
}

// Framework returns the profile as the scheduler runs it.
func (p *Profile) Framework() framework.Framework { return p.framework }

// ProfileOf returns the profile that the pod names. Stock stands in for a scheduler that is not Berth.
func (s *Scheduler) ProfileOf(pod *v1.Pod) *Profile {
	if profile := s.profiles[pod.Spec.SchedulerName]; profile != nil {
		return profile
	}
	return s.Stock
}

// ProfileNames returns the scheduler names that Berth's config serves.
func (s *Scheduler) ProfileNames() []string {
	return text.Map(s.Config.Profiles, func(p config.KubeSchedulerProfile) string { return p.SchedulerName })
}

// IsBerth reports whether Berth's config serves the scheduler name.
func (s *Scheduler) IsBerth(name string) bool { return s.profiles[name] != nil }

// WhyNoStart returns why a bound pod can't start on its node, or nil. Rule names the plugin that says so.
func (s *Scheduler) WhyNoStart(pod *v1.Pod) (rule string, refusal *plugin.Refusal) {
	info := s.Node(pod.Spec.NodeName)
	if info == nil {
		return "", nil
	}
	for _, checker := range s.Berth.startCheckers {
		if refusal := checker.WhyNoStart(s.ctx, pod, info); refusal != nil {
			return checker.Name(), refusal
		}
	}
	return "", nil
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
	return rules.IsStatic(pod)
}

// Ranking returns how Berth ranks nodes for the pod and which taints it lifts, whichever scheduler the pod names.
func (s *Scheduler) Ranking(pod *v1.Pod) *plugin.Ranking {
	profile := s.ProfileOf(pod)
	if profile == s.Stock {
		profile = s.Berth
	}
	nodes := s.nodes()
	state := framework.NewCycleState()
	for _, preFilter := range profile.preFilters {
		if schedconfig.Plugin(preFilter.Name()) != nil {
			preFilter.PreFilter(s.ctx, state, pod, nodes)
		}
	}
	return plugin.RankingOf(state)
}

// PassedTaint returns a lasting NoSchedule taint of the pod's node that would keep the pod's replacement off it, or nil.
func (s *Scheduler) PassedTaint(pod *v1.Pod) *v1.Taint {
	node := s.Node(pod.Spec.NodeName).Node()
	for _, taint := range node.Spec.Taints {
		if taint.Effect != v1.TaintEffectNoSchedule || rules.IsConditionTaint(taint) || rules.Tolerates(pod.Spec.Tolerations, taint) {
			continue
		}
		next := s.NextPod(pod)
		lifted := s.IsBerth(next.Spec.SchedulerName) && s.Ranking(next).Lifts(node, &taint)
		if !lifted && next.Spec.NodeName == "" && !rules.Tolerates(next.Spec.Tolerations, taint) {
			return &taint
		}
	}
	return nil
}

// PodsOn returns the pods on a node that have not ended, in order of namespace and name.
func (s *Scheduler) PodsOn(node string) (pods []*v1.Pod) {
	if info := s.Node(node); info != nil {
		pods = text.Map(info.GetPods(), fwk.PodInfo.GetPod)
	}
	slices.SortFunc(pods, kube.ByName)
	return pods
}

// OrdinaryPods is PodsOn less the DaemonSet and static pods.
func (s *Scheduler) OrdinaryPods(info fwk.NodeInfo) []*v1.Pod {
	return slices.DeleteFunc(s.PodsOn(info.Node().Name), s.IsDaemonOrStatic)
}

// Command returns a kubectl command line on one object.
type Command func(verb string, object kube.Object, args ...string) string

// ForPlugins returns the cluster as plugins see it in a report.
func (s *Scheduler) ForPlugins(command Command) plugin.Cluster { return pluginCluster{s, command} }

type pluginCluster struct {
	*Scheduler
	command Command
}

func (c pluginCluster) MovablePods(info fwk.NodeInfo) []*v1.Pod {
	return slices.DeleteFunc(c.OrdinaryPods(info), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil || c.ControlPlane.Pinned(pod) != "" })
}

func (c pluginCluster) PoolExcludes(node *v1.Node, set *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(c.Pools.PoolsOf(node).Names(), func(name string) bool {
		pool := cluster.Get[*v1alpha1.DedicatedPool](c.State, "", name)
		return pool != nil && slices.Contains(pool.Spec.ExcludedDaemonSets, cluster.NameOf(set).String())
	})
}

func (c pluginCluster) IsOnlyScheduler() bool { return c.State.Berth.OnlyScheduler }

func (c pluginCluster) Now() time.Time { return c.State.Now }

func (c pluginCluster) Command(verb string, object kube.Object) string {
	return c.command(verb, object)
}
