package simulator

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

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
