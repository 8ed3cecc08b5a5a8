package simulator

import (
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	configv1 "k8s.io/kube-scheduler/config/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// maxSilence is how long a scheduler may be silent, on its lease or on a pod, and still be taken to run. It allows
// for a clock that is somewhat wrong.
const maxSilence = 2 * time.Minute

// Unserved says why no scheduler seems to serve the pod, or returns "". Nothing registers a scheduler, so this goes
// by leases, Berth's Deployment, and whether any pod of that name has been tried.
func (s *Scheduler) Unserved(pod *v1.Pod) string {
	name, state := pod.Spec.SchedulerName, s.State
	berth := s.IsBerth(name)
	if name == s.Stock.framework.ProfileName() {
		return s.StockStopped
	} else if berth && (s.assumeRunning || !state.Observed) {
		return ""
	}
	if berth {
		if why, known := s.berthStopped(); known {
			return why
		}
	} else if s.holdsLease(name) {
		return ""
	}

	ignored := !pod.CreationTimestamp.IsZero() && state.Now.Sub(pod.CreationTimestamp.Time) > maxSilence && len(pod.Spec.SchedulingGates) == 0
	switch {
	case tried(pod):
		return ""
	case !ignored && len(cluster.Where(state, func(other *v1.Pod) bool { return other.Spec.SchedulerName == name && tried(other) })) > 0:
		return ""
	case !ignored && berth && state.Hides("deployments.apps"):
		return ""
	case berth:
		return fmt.Sprintf("schedulerName is %s, but Berth does not seem to run in this cluster", name)
	}
	return fmt.Sprintf("schedulerName is %q, and no scheduler seems to serve it: the known names are %s", name, text.List(append(s.ProfileNames(), v1.DefaultSchedulerName)))
}

// Served returns the pods that have a node, or that some scheduler would take up. Unserved may search the whole cluster, so
// it is asked once for pods that are alike.
func (s *Scheduler) Served(pods []*v1.Pod) []*v1.Pod {
	type key struct {
		scheduler string
		created   metav1.Time
	}
	unserved := map[key]bool{}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool {
		k := key{pod.Spec.SchedulerName, pod.CreationTimestamp}
		if _, asked := unserved[k]; !asked {
			unserved[k] = s.Unserved(pod) != ""
		}
		return pod.Spec.NodeName == "" && unserved[k]
	})
}

// BerthRuns reports whether Berth seems to run in the cluster. Plain files show nothing against it, and count as true.
func (s *Scheduler) BerthRuns() bool {
	return s.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: s.Berth.Name}}) == ""
}

// AssumeRunning has Unserved take Berth to be running, for questions about what it would do.
func (s *Scheduler) AssumeRunning() {
	if !s.BerthRuns() {
		s.State.Notef("Berth was not seen running in this cluster, so this is what it would do if it were")
	}
	s.assumeRunning = true
}

// holdsLease reports whether a third scheduler's lease goes by the name. People often write a known scheduler's
// lease name as schedulerName by mistake, so those don't count.
func (s *Scheduler) holdsLease(name string) bool {
	return len(cluster.Where(s.State, func(lease *coordinationv1.Lease) bool {
		known := lease.Name == configv1.SchedulerDefaultLockObjectName || lease.Name == s.Config.LeaderElection.ResourceName
		return !known && strings.Contains(lease.Name, name) && s.silence(lease) < maxSilence
	})) > 0
}

// findStockStopped says that kube-scheduler has stopped, if its lease shows that. A lease is left behind when leader election is
// turned off, so a pod that was tried since then outweighs it.
func (s *Scheduler) findStockStopped() string {
	lease := cluster.Get[*coordinationv1.Lease](s.State, configv1.SchedulerDefaultLockObjectNamespace, configv1.SchedulerDefaultLockObjectName)
	if !s.State.Observed || lease == nil || lease.Spec.RenewTime == nil || s.silence(lease) < maxSilence || len(cluster.Where(s.State, func(pod *v1.Pod) bool {
		_, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
		return pod.Spec.SchedulerName == v1.DefaultSchedulerName && !rules.IsStatic(pod) && tried(pod) && condition.LastTransitionTime.Sub(lease.Spec.RenewTime.Time) > maxSilence
	})) > 0 {
		return ""
	}
	return fmt.Sprintf("kube-scheduler is not running: its lease %s was last renewed %s ago", cluster.NameOf(lease), duration.HumanDuration(s.silence(lease)))
}

// berthStopped reports what Berth's lease and Deployment say, and whether they say anything.
func (s *Scheduler) berthStopped() (why string, known bool) {
	election, deployment := s.Config.LeaderElection, s.State.Berth.Deployment
	lease := cluster.Get[*coordinationv1.Lease](s.State, election.ResourceNamespace, election.ResourceName)
	switch {
	case lease != nil && s.silence(lease) < maxSilence && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity != "":
		return "", true
	case deployment != nil && deployment.Status.AvailableReplicas == 0:
		return fmt.Sprintf("Berth is not running: Deployment %s has no available pod", cluster.NameOf(deployment)), true
	case lease != nil && election.LeaderElect && lease.Spec.RenewTime != nil:
		return fmt.Sprintf("Berth is not running: its lease %s was last renewed %s ago", cluster.NameOf(lease), duration.HumanDuration(s.silence(lease))), true
	}
	return "", deployment != nil
}

func (s *Scheduler) silence(lease *coordinationv1.Lease) time.Duration {
	if lease.Spec.RenewTime == nil {
		return maxSilence
	}
	return s.State.Now.Sub(lease.Spec.RenewTime.Time)
}

// tried reports whether a scheduler has had the pod in hand. The API server itself marks a gated one.
func tried(pod *v1.Pod) bool {
	_, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	return condition != nil && condition.Reason != v1.PodReasonSchedulingGated
}
