package simulator

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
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

// Diagnosis asks every plugin about one pod, where the scheduler stops at the first that refuses. It holds until the
// cluster next changes.
type Diagnosis struct {
	Profile *Profile
	// State is what the PreFilter plugins wrote.
	State fwk.CycleState
	// Blockers is the refusals that hold on every node.
	Blockers []*fwk.Status

	scheduler *Scheduler
	pod       *v1.Pod
	skipped   sets.Set[string]
	// narrowed holds the only nodes that some PreFilter plugins allow.
	narrowed []narrowing
}

type narrowing struct {
	plugin string
	nodes  sets.Set[string]
}

// Diagnose starts a Diagnosis.
func (s *Scheduler) Diagnose(pod *v1.Pod) *Diagnosis {
	nodes := s.nodes()
	d := &Diagnosis{Profile: s.ProfileOf(pod), State: framework.NewCycleState(), scheduler: s, pod: s.visible(pod), skipped: sets.New[string]()}
	d.Blockers = s.holds(d.Profile, d.pod)
	for _, plugin := range d.Profile.preFilters {
		result, status := plugin.PreFilter(s.ctx, d.State, d.pod, nodes)
		if !status.IsSuccess() {
			d.skipped.Insert(plugin.Name())
			if !status.IsSkip() && !refusedBy(d.Blockers, plugin.Name()) {
				d.Blockers = append(d.Blockers, status.WithPlugin(plugin.Name()))
			}
		} else if !result.AllNodes() {
			d.narrowed = append(d.narrowed, narrowing{plugin.Name(), result.NodeNames})
		}
	}
	return d
}

// Refusals returns the status of each plugin that refuses the node. A plugin that fails counts as refusing.
func (d *Diagnosis) Refusals(info fwk.NodeInfo) []*fwk.Status {
	var refusals []*fwk.Status
	skipped := d.skipped.Clone()
	d.State.SetSkipFilterPlugins(skipped)
	for {
		status := d.Profile.framework.RunFilterPluginsWithNominatedPods(d.scheduler.ctx, d.State, d.pod, info)
		if status.IsSuccess() || skipped.Has(status.Plugin()) {
			break
		}
		refusals = append(refusals, status)
		skipped.Insert(status.Plugin())
	}
	for _, only := range d.narrowed {
		if !only.nodes.Has(info.Node().Name) && !refusedBy(refusals, only.plugin) {
			refusals = append(refusals, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "it ties the pod to other nodes").WithPlugin(only.plugin))
		}
	}
	return refusals
}

func refusedBy(statuses []*fwk.Status, plugin string) bool {
	return slices.ContainsFunc(statuses, func(status *fwk.Status) bool { return status.Plugin() == plugin })
}

// holds returns what keeps the pod out of the scheduler's queue.
func (s *Scheduler) holds(profile *Profile, pod *v1.Pod) []*fwk.Status {
	var holds []*fwk.Status
	for _, plugin := range profile.framework.PreEnqueuePlugins() {
		if status := plugin.PreEnqueue(s.ctx, pod); !status.IsSuccess() {
			holds = append(holds, status.WithPlugin(plugin.Name()))
		}
	}
	return holds
}

// visible drops the claims that can't be judged for lack of objects, which would otherwise seem not to exist.
func (s *Scheduler) visible(pod *v1.Pod) *v1.Pod {
	if !s.HasUnseenClaims(pod) {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(mounted v1.Volume) bool { return s.isUnseen(pod, mounted) })
	if s.hidesDevices() {
		pod.Spec.ResourceClaims = nil
	}
	return pod
}

// HasUnseenClaims reports whether the answers leave out one of the pod's volume claims or device claims.
func (s *Scheduler) HasUnseenClaims(pod *v1.Pod) bool {
	return len(s.State.Gaps) > 0 && ((len(pod.Spec.ResourceClaims) > 0 && s.hidesDevices()) ||
		slices.ContainsFunc(pod.Spec.Volumes, func(mounted v1.Volume) bool { return s.isUnseen(pod, mounted) }))
}

func (s *Scheduler) hidesDevices() bool {
	return s.State.Hides("resourceclaims.resource.k8s.io", "resourceslices.resource.k8s.io", "deviceclasses.resource.k8s.io")
}

func (s *Scheduler) isUnseen(pod *v1.Pod, mounted v1.Volume) bool {
	return (mounted.PersistentVolumeClaim != nil || mounted.Ephemeral != nil) && s.volumeOf(pod, mounted) == nil &&
		s.State.Hides("persistentvolumeclaims", "persistentvolumes", "storageclasses.storage.k8s.io", "csistoragecapacities.storage.k8s.io")
}
