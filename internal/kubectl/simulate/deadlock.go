package simulate

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
)

// Deadlock is a Deployment whose next rollout would wait for ever, since it keeps every old pod until a new one is Ready.
type Deadlock struct {
	Deployment *appsv1.Deployment
	// ForVolume is set if the new pod would wait for the old one's volume, and not for a node.
	ForVolume bool
	// Why says what keeps the new pod from starting. It is costly, so of those that lack a node only the first has it.
	Why string
}

// Deadlocks tries a rollout of each Deployment that is running, and leaves the cluster as it was.
func Deadlocks(s *simulator.Scheduler) []Deadlock {
	defer s.Try().Undo()
	s.SampleThinly()
	var found []Deadlock
	explained := false
	for _, d := range cluster.All[*appsv1.Deployment](s.State) {
		if !deploymentutil.IsRollingUpdate(d) || d.Spec.Strategy.RollingUpdate == nil || deploymentutil.MaxUnavailable(*d) > 0 {
			continue
		}
		pods := workload.PodsOf(s.State, d)
		if len(pods) == 0 || slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return explain.IsUnstarted(s.State, pod) }) {
			continue
		}
		trial := s.Try()
		if why := volumeHeld(s, pods[0]); why != "" {
			found = append(found, Deadlock{d, true, why})
		} else if stuck := stuckSurge(s, d); stuck != nil {
			if !explained {
				explained, why = true, explain.New(s, nil).Reasons(stuck).Cause()
			}
			found = append(found, Deadlock{d, false, why})
		}
		trial.Undo()
	}
	return found
}

// volumeHeld says why a second pod could not start on another node. Nothing keeps a new revision on the old one's.
func volumeHeld(s *simulator.Scheduler, pod *v1.Pod) string {
	info := s.Node(pod.Spec.NodeName)
	if info == nil || len(workload.Claims(pod)) == 0 {
		return ""
	}
	defer s.Try().Undo()
	cordoned, next := kube.Cordoned(info.Node(), true), s.NextPod(pod)
	next.Name, next.UID, next.Spec.SchedulerName = pod.Name+"-next", pod.UID+"-next", s.Stock.Framework().ProfileName()
	next.CreationTimestamp = metav1.NewTime(s.State.Now)
	s.Put(cordoned)
	if s.Place(next).Node == "" {
		return ""
	}
	if _, refusal := s.WhyNoStart(cluster.Get[*v1.Pod](s.State, next.Namespace, next.Name)); refusal != nil && refusal.Volume && refusal.Advice == "" {
		return refusal.Text
	}
	return ""
}

// stuckSurge restarts the Deployment, and returns the new pod that it would wait for, or nil.
func stuckSurge(s *simulator.Scheduler, d *appsv1.Deployment) *v1.Pod {
	restart := func(t *v1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&t.ObjectMeta, "berth.dev/rollout", "next") }
	if result := rollout.Run(s, rollout.Plan{Owner: d, Edits: []workload.PodEdit{restart}, Preempt: true}); !result.Finished() && result.OldLeft > 0 {
		return result.Stuck
	}
	return nil
}
