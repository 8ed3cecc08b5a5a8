package simulator

import (
	"fmt"
	"iter"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// Method is how a pod is taken off its node.
type Method int

// The values of Method.
const (
	// Evict stops the pod, and its controller then makes another.
	Evict Method = iota
	// Restart is a Deployment's rolling restart, in which the pod runs on until its replacement is available.
	Restart
)

// Replace takes a pod off its node and schedules next, which is its NextPod. If that would not start, the outcome has no node,
// and the state holds the new pod as it is stuck.
func (s *Scheduler) Replace(pod, next *v1.Pod, method Method) Outcome {
	// A ReplicaSet makes the new pod while the old one is still there. Other controllers wait until it has gone.
	old := s.Outgoing(pod, method)
	_, overlaps := workload.Controller(s.State, pod).(*appsv1.ReplicaSet)
	if s.Delete(pod); overlaps {
		s.Put(old)
	}
	outcome := s.Place(s.Add(next))
	if s.Remove(old); outcome.Node == "" && overlaps && method == Evict {
		s.Remove(next)
		outcome = s.Place(s.Add(next))
	}
	if !s.Start(next) {
		outcome.Node = ""
	}
	return outcome
}

// Outgoing returns a pod as it is while its replacement is scheduled. It is renamed, since the replacement takes over the name.
func (s *Scheduler) Outgoing(pod *v1.Pod, method Method) *v1.Pod {
	old := new(*pod)
	old.Name, old.UID = pod.Name+"/old", pod.UID+"/old"
	if method == Evict {
		old.DeletionTimestamp = &metav1.Time{Time: s.State.Now}
	} else {
		old.Labels = labels.Merge(old.Labels, labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: "old"})
	}
	return old
}

func isLive(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && !podutil.IsPodTerminal(pod) }

// IsReady reports whether the pod is Ready on a node that is up. A pod in a plain file need not show the condition.
func (s *Scheduler) IsReady(pod *v1.Pod) bool {
	node := cluster.Get[*v1.Node](s.State, "", pod.Spec.NodeName)
	if node == nil || kube.IsNotReady(node) || !isLive(pod) {
		return false
	}
	if ready := podutil.GetPodReadyCondition(pod.Status); ready != nil {
		return ready.Status == v1.ConditionTrue
	}
	return !s.State.Observed && s.Starts(pod)
}

// Replicas is the other pods of a pod's controller.
type Replicas struct {
	// Live counts those that are not ending, and Available those that have been Ready for MinReadySeconds.
	Live, Available int
	// Starting counts those that are not available, and are new enough to become so by themselves.
	Starting int
	// Wanted is how many others the controller asks for.
	Wanted          int
	MinReadySeconds int32
}

// startTime is how long a sound pod may take to be Ready.
const startTime = 5 * time.Minute

func (s *Scheduler) siblings(pod *v1.Pod) iter.Seq[*v1.Pod] {
	return func(yield func(*v1.Pod) bool) {
		for other := range cluster.ControlledBy[*v1.Pod](s.State, kube.ControllerUID(pod)) {
			if other.UID != pod.UID && isLive(other) && !yield(other) {
				return
			}
		}
	}
}

// Siblings returns the other pods of the pod's controller that are not ending, in order of name.
func (s *Scheduler) Siblings(pod *v1.Pod) []*v1.Pod {
	return slices.SortedFunc(s.siblings(pod), kube.ByName)
}

// OtherReplicas counts the replicas that a workload has beside the pod, which need not be in the state.
func (s *Scheduler) OtherReplicas(pod *v1.Pod) Replicas {
	var others Replicas
	controller := workload.Controller(s.State, pod)
	switch owner := workload.Owner(s.State, pod).(type) {
	case *appsv1.Deployment:
		others.MinReadySeconds = owner.Spec.MinReadySeconds
	case *appsv1.ReplicaSet:
		others.MinReadySeconds = owner.Spec.MinReadySeconds
	case *appsv1.StatefulSet:
		others.MinReadySeconds = owner.Spec.MinReadySeconds
	case *v1.ReplicationController:
		others.MinReadySeconds = owner.Spec.MinReadySeconds
	}
	for other := range s.siblings(pod) {
		if others.Live++; s.IsReady(other) && (others.MinReadySeconds == 0 || podutil.IsPodAvailable(other, others.MinReadySeconds, metav1.NewTime(s.State.Now))) {
			others.Available++
		} else if s.State.Now.Sub(other.CreationTimestamp.Time) < startTime+time.Duration(others.MinReadySeconds)*time.Second {
			others.Starting++
		}
	}
	if others.Wanted = others.Live; controller != nil {
		others.Wanted = workload.Replicas(controller) - 1
	}
	return others
}

// RestartFor returns the pod's Deployment if its rolling restart would keep every replica up, and otherwise nil.
func (s *Scheduler) RestartFor(pod *v1.Pod) *appsv1.Deployment {
	deployment, isDeployment := workload.Owner(s.State, pod).(*appsv1.Deployment)
	if !isDeployment || deployment.Spec.Paused || !deploymentutil.IsRollingUpdate(deployment) || deployment.Spec.Strategy.RollingUpdate == nil {
		return nil
	}
	strategy := deployment.Spec.Strategy.RollingUpdate
	_, unavailable, err := deploymentutil.ResolveFenceposts(strategy.MaxSurge, strategy.MaxUnavailable, int32(workload.Replicas(deployment)))
	// The new pod would wait for a volume that only one node can mount, and the old pod for the new one.
	if err != nil || unavailable > 0 || slices.ContainsFunc(workload.Claims(pod), func(name string) bool {
		claim := cluster.Get[*v1.PersistentVolumeClaim](s.State, pod.Namespace, name)
		return claim == nil || (!metav1.IsControlledBy(claim, pod) && !rules.MultiAttaches(claim.Spec.AccessModes))
	}) {
		return nil
	}
	return deployment
}

// RollingOut says why the pod's Deployment is in the middle of a rollout, or returns "". One that was written by hand has no status.
func (s *Scheduler) RollingOut(pod *v1.Pod) string {
	deployment, isDeployment := workload.Owner(s.State, pod).(*appsv1.Deployment)
	if !isDeployment {
		return ""
	}
	if status := deployment.Status; status.ObservedGeneration > 0 && (status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas) {
		return fmt.Sprintf("%s is in the middle of a rollout", cluster.Ref(deployment))
	}
	return ""
}

// ObstacleKind is a sort of Obstacle, in words.
type ObstacleKind string

// The values of ObstacleKind, in the order that Obstacles returns them.
const (
	Annotated ObstacleKind = "annotated to stay"
	// Pinned is for a pod that is meant for its node, or for a control-plane node.
	Pinned ObstacleKind = "pinned to the node"
	// Critical is for a system-critical pod.
	Critical ObstacleKind = "system-critical"
	// Unowned is for a pod that has no controller. NotReplaced is for one whose replacement may not come, or may differ.
	Unowned     ObstacleKind = "no controller"
	NotReplaced ObstacleKind = "not sure to be replaced"
	// LocalData is data on the node that outlives a pod's restart. Scratch is an emptyDir on disk, which does not.
	LocalData ObstacleKind = "local data"
	Scratch   ObstacleKind = "data in an emptyDir"
	// Downtime is for a workload's last available replica. Degraded is for a workload that lacks some of its others.
	Downtime ObstacleKind = "last replica"
	Degraded ObstacleKind = "too few Ready replicas"
	Budget   ObstacleKind = "disruption budget"
)

// Obstacle is a reason not to take a pod off its node. Each command decides which kinds it heeds.
type Obstacle struct {
	Kind ObstacleKind
	Text string
}

// Obstacles returns all that speaks against taking the pod off its node by this method.
func (s *Scheduler) Obstacles(pod *v1.Pod, method Method) []Obstacle {
	var found []Obstacle
	add := func(kind ObstacleKind, text string) {
		if text != "" {
			found = append(found, Obstacle{kind, text})
		}
	}
	add(Annotated, rules.Protected(pod))
	if add(Pinned, s.ControlPlane.MeantForNode(pod)); rules.IsCritical(pod) {
		add(Critical, "it is system-critical")
	}
	add(s.whyNotReplaced(pod))
	add(s.DataLeftBehind(pod))
	switch others := s.OtherReplicas(pod); {
	case method == Restart && others.Available >= others.Wanted, workload.RunsToEnd(pod):
	case others.Wanted <= 0 && others.Available == 0:
		add(Downtime, fmt.Sprintf("it is the only replica of %s", cluster.Ref(workload.Owner(s.State, pod))))
	case others.Available == 0 && s.IsReady(pod) && method == Evict:
		add(Downtime, fmt.Sprintf("it is the last available replica of %s", cluster.Ref(workload.Owner(s.State, pod))))
	case others.Live < others.Wanted:
		add(Degraded, fmt.Sprintf("its workload has only %d of its %d replicas", others.Live+1, others.Wanted+1))
	case others.Available < others.Live && s.IsReady(pod):
		add(Degraded, "another replica of its workload is not available")
	}
	// A rolling restart keeps the count of healthy pods, so it breaks only a budget that is already short.
	isShort := func(budget *policyv1.PodDisruptionBudget) bool {
		return budget.Status.CurrentHealthy < budget.Status.DesiredHealthy
	}
	if eviction := s.JudgeEviction(pod); !eviction.Allowed() && (method == Evict || slices.ContainsFunc(eviction.Refusing, isShort)) {
		add(Budget, eviction.Why())
	}
	return found
}

func (s *Scheduler) whyNotReplaced(pod *v1.Pod) (ObstacleKind, string) {
	switch controller, ref := workload.Controller(s.State, pod), metav1.GetControllerOfNoCopy(pod); {
	case ref == nil:
		return Unowned, "no controller would recreate it"
	case controller == nil:
		return NotReplaced, fmt.Sprintf("%s %s is not known to recreate it", ref.Kind, ref.Name)
	case controller.GetDeletionTimestamp() != nil:
		return NotReplaced, cluster.Ref(controller) + " is being deleted"
	case ref.Kind == "Job":
		return NotReplaced, "its Job would count an eviction as a failure, and it will end by itself"
	case workload.IsOutdated(s.State, pod):
		return NotReplaced, "its template has changed, so its replacement would differ"
	}
	return NotReplaced, s.RollingOut(pod)
}

// DataLeftBehind says which of the pod's data its replacement may not find, as a LocalData or a Scratch obstacle. With none, the text is empty.
func (s *Scheduler) DataLeftBehind(pod *v1.Pod) (kind ObstacleKind, text string) {
	if pod.Annotations[rules.SafeToEvict] == "true" {
		return "", ""
	}
	for _, mounted := range pod.Spec.Volumes {
		switch {
		case mounted.Ephemeral != nil, s.isOnHost(pod, mounted) && !s.IsTied(pod):
			return LocalData, "it would lose the data in volume " + mounted.Name
		case mounted.EmptyDir != nil && mounted.EmptyDir.Medium == v1.StorageMediumDefault && text == "":
			text = "it would lose the data in volume " + mounted.Name
		}
	}
	return Scratch, text
}

// HasHostData reports whether one of the pod's volumes is a directory of its node, inline or behind a claim.
func (s *Scheduler) HasHostData(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(mounted v1.Volume) bool { return s.isOnHost(pod, mounted) })
}

func (s *Scheduler) isOnHost(pod *v1.Pod, mounted v1.Volume) bool {
	pv := s.volumeOf(pod, mounted)
	// A volume with a node affinity keeps its pod where the data is.
	return mounted.HostPath != nil || (pv != nil && pv.Spec.HostPath != nil && pv.Spec.NodeAffinity == nil)
}

func (s *Scheduler) volumeOf(pod *v1.Pod, mounted v1.Volume) *v1.PersistentVolume {
	if source := mounted.PersistentVolumeClaim; source != nil {
		if claim := cluster.Get[*v1.PersistentVolumeClaim](s.State, pod.Namespace, source.ClaimName); claim != nil {
			return cluster.Get[*v1.PersistentVolume](s.State, "", claim.Spec.VolumeName)
		}
	}
	return nil
}

// IsTied reports whether the pod's replacement could run on no other node, by its template's nodeName, its selectors or its volumes.
func (s *Scheduler) IsTied(pod *v1.Pod) bool {
	if template := workload.Template(workload.Controller(s.State, pod)); template != nil && template.Spec.NodeName != "" {
		return true
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return !slices.ContainsFunc(s.nodes(), func(info fwk.NodeInfo) bool {
		matches, _ := required.Match(info.Node()) // An invalid term matches nothing.
		return matches && info.Node().Name != pod.Spec.NodeName && !slices.ContainsFunc(pod.Spec.Volumes, func(mounted v1.Volume) bool {
			pv := s.volumeOf(pod, mounted)
			return pv != nil && volume.CheckNodeAffinity(pv, info.Node().Labels) != nil
		})
	})
}
