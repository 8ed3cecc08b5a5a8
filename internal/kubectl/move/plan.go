// Package move hands workloads to Berth, or back to kube-scheduler, without stranding a pod.
package move

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Step is one workload.
type Step struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Outcome says where its pods go, or why it stays.
	Outcome  string      `json:"outcome"`
	Cautions []string    `json:"cautions,omitempty"`
	Change   *fix.Change `json:"change,omitempty"`

	object cluster.Object
	// rolls is set if its controller replaces its pods.
	rolls bool
}

// Result is a plan, or the part of it that was carried out.
type Result struct {
	Steps []Step `json:"steps"`
	Stays []Step `json:"stays"`
	// Stopped says why a run ended early.
	Stopped string `json:"stopped,omitempty"`
}

// Workloads returns the workloads of a namespace, or of all, and the running pods that have none. It leaves out kube-system,
// unless that is the namespace or the move is away from Berth, which would strand its pods there.
func Workloads(s *simulator.Scheduler, namespace, to string) []cluster.Object {
	var found []cluster.Object
	for _, kind := range cluster.Kinds {
		if kind.Name == "Pod" || kind.Name == "ReplicationController" || workload.Template(kind.Example) != nil {
			found = append(found, s.State.OfKind(kind)...)
		}
	}
	found = slices.DeleteFunc(found, func(w cluster.Object) bool {
		pod, isPod := w.(*v1.Pod)
		_, isJob := w.(*batchv1.Job)
		return (namespace != "" && w.GetNamespace() != namespace) || (w.GetNamespace() == metav1.NamespaceSystem && namespace == "" && s.IsBerth(to)) ||
			workload.Controller(s.State, w) != nil || workload.IsMadeUp(w) ||
			(isPod && (podutil.IsPodTerminal(pod) || rules.IsStatic(pod))) || (isJob && workload.IsFinished(w))
	})
	slices.SortStableFunc(found, cluster.ByName)
	return found
}

// Plan follows each workload's rollout in turn, on the cluster as the earlier ones leave it.
func Plan(s *simulator.Scheduler, kubectl fix.Kubectl, workloads []cluster.Object, to string) Result {
	result, explainer := Result{Steps: []Step{}, Stays: []Step{}}, explain.New(s, kubectl)
	for _, w := range workloads {
		template := workload.Template(w)
		if pod, isPod := w.(*v1.Pod); isPod {
			template = &v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
			template.Spec.NodeName = "" // Its binding set that.
		}
		if template == nil || !concerns(s, w, template, to) {
			continue
		}
		step := Step{Namespace: w.GetNamespace(), Workload: cluster.Ref(w), object: w}
		if step.Outcome = whyFixed(s, w, template, to); step.Outcome != "" || !step.try(explainer, kubectl, to) {
			result.Stays = append(result.Stays, step)
		} else {
			result.Steps = append(result.Steps, step)
		}
	}
	return result
}

func optedIn(s *simulator.Scheduler, w cluster.Object, template *v1.PodTemplateSpec) bool {
	namespace := cluster.Get[*v1.Namespace](s.State, "", w.GetNamespace())
	_, isDaemonSet := w.(*appsv1.DaemonSet)
	return namespace != nil && !isDaemonSet && admit.HasOptInPolicy(s.State, namespace) && admission.SchedulerFor("", template.Labels) == admission.SchedulerName
}

// concerns leaves out what is there already, a third scheduler's workloads, and those to which Berth would make no difference.
func concerns(s *simulator.Scheduler, w cluster.Object, template *v1.PodTemplateSpec, to string) bool {
	name := cmp.Or(template.Spec.SchedulerName, v1.DefaultSchedulerName)
	if !s.IsBerth(to) {
		return s.IsBerth(name) || (name == v1.DefaultSchedulerName && optedIn(s, w, template))
	}
	_, isDaemonSet := w.(*appsv1.DaemonSet)
	return name == v1.DefaultSchedulerName && !optedIn(s, w, template) && !isDaemonSet && template.Spec.NodeName == "" && !rules.IsBerthsOwn(template.Labels)
}

// whyFixed says why a change to the workload would not move it, or returns "".
func whyFixed(s *simulator.Scheduler, w cluster.Object, template *v1.PodTemplateSpec, to string) string {
	if !s.IsBerth(to) && optedIn(s, w, template) {
		return fmt.Sprintf("a policy sends its namespace's pods to Berth: first label the namespace %s=false", admission.ScheduleLabel)
	}
	if s.IsBerth(to) && rules.MaintainsNode(&template.Spec) {
		return "it maintains its node, and Berth might keep it off"
	}
	switch w := w.(type) {
	case *v1.Pod:
		if owner := metav1.GetControllerOfNoCopy(w); owner != nil {
			return fmt.Sprintf("%s %s makes it, so make the change there", owner.Kind, owner.Name)
		}
		return "a pod's scheduler is fixed, and no controller would make a new one"
	case *batchv1.Job:
		return "a Job's template is fixed, so let it end"
	case *appsv1.Deployment:
		if w.Spec.Paused {
			return "its rollout is paused"
		}
	}
	return ""
}

// try makes the step in memory, or sets its Outcome to why it must not be made.
func (step *Step) try(e *explain.Explainer, kubectl fix.Kubectl, to string) bool {
	w, edit := step.object, func(t *v1.PodTemplateSpec) { t.Spec.SchedulerName = to }
	edited, own := workload.Edited(w, edit), workload.PodsOf(e.State, w)
	change, err := kubectl.Patch(w, edited)
	if err != nil {
		step.Outcome = err.Error()
		return false
	}
	if step.rolls = len(own) > 0 && rollsByItself(w); step.rolls {
		result, undo := rollout.Run(e.Scheduler, rollout.Plan{Owner: w, Edits: []workload.PodEdit{edit}})
		if !result.Finished() || len(result.Victims) > 0 {
			step.Outcome = "its pods would evict " + text.List(kube.FullNames(result.Victims))
			if result.Stuck != nil {
				step.Outcome = "a pod would be left Pending: " + e.Reasons(result.Stuck).Cause()
			}
			undo()
			return false
		}
		step.Outcome = "its pods restart on " + text.List(slices.Sorted(slices.Values(result.Nodes)))
	} else if why := whyNoNextPod(e, edited, own); why != "" && whyNoNextPod(e, w, own) == "" {
		step.Outcome = "its next pod would be left Pending: " + why
		return false
	} else {
		step.Outcome = "its next pods go to " + to
	}
	step.Change, step.Cautions = &change, cautions(w, step.rolls)
	return true
}

func rollsByItself(w cluster.Object) bool {
	switch w := w.(type) {
	case *appsv1.StatefulSet:
		rolling := w.Spec.UpdateStrategy.RollingUpdate
		return w.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType && (rolling == nil || ptr.Deref(rolling.Partition, 0) == 0)
	case *appsv1.DaemonSet:
		return w.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
	}
	_, isDeployment := w.(*appsv1.Deployment)
	return isDeployment
}

// whyNoNextPod tries one pod of a workload in place of those that it has.
func whyNoNextPod(e *explain.Explainer, w cluster.Object, own []*v1.Pod) string {
	if _, isDaemonSet := w.(*appsv1.DaemonSet); isDaemonSet {
		return ""
	}
	defer e.Trial()()
	for _, pod := range own {
		e.Remove(pod)
	}
	e.Put(w)
	if pod, node, _ := rollout.NewScaler(e.Scheduler, w).Add(); node == "" {
		return e.Reasons(pod).Cause()
	}
	return ""
}

func cautions(w cluster.Object, rolls bool) []string {
	name, template := w.GetNamespace()+"/"+w.GetName(), workload.Template(w)
	found := []string{fix.Ownership(w)}
	deployment, isDeployment := w.(*appsv1.Deployment)
	_, isStatefulSet := w.(*appsv1.StatefulSet)
	if rolls && ((isDeployment && deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType) || (isStatefulSet && workload.Replicas(w) == 1)) {
		found = append(found, name+" is down while its pods restart")
	}
	if rolls && rules.MountsHost(&template.Spec) && isDeployment {
		found = append(found, name+" has a hostPath, whose data stays behind if a pod changes node")
	}
	return slices.DeleteFunc(found, func(caution string) bool { return caution == "" })
}
