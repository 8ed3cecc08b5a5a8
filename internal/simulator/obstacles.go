package simulator

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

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
