// Package move hands workloads to Berth, or back to kube-scheduler, without stranding a pod.
package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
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
	Outcome  string     `json:"outcome"`
	Cautions text.Notes `json:"cautions,omitempty"`
	// Change moves the workload. For one that stays, it is a change after which the workload can move.
	Change *fix.Change `json:"change,omitempty"`

	object cluster.Object
	// rolls is set if its controller replaces its pods.
	rolls bool
}

// Options says where workloads go.
type Options struct {
	// To is the scheduler's name.
	To string
	// LocalData allows a restart that may part a pod from data on its node.
	LocalData bool
	Kubectl   fix.Kubectl
}

// toBerth is false for default-scheduler even where Berth serves that name, since the user is then on the way out.
func (o Options) toBerth() bool { return o.To != v1.DefaultSchedulerName }

type planner struct {
	*explain.Explainer
	Options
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
func (o Options) Workloads(s *simulator.Scheduler, namespace string) []cluster.Object {
	found := slices.DeleteFunc(append(s.State.OfKind(cluster.KindOf(&v1.Pod{})), workload.All(s.State)...), func(w cluster.Object) bool {
		pod, isPod := w.(*v1.Pod)
		_, isJob := w.(*batchv1.Job)
		return (namespace != "" && w.GetNamespace() != namespace) || (w.GetNamespace() == metav1.NamespaceSystem && namespace == "" && o.toBerth()) ||
			workload.Controller(s.State, w) != nil || workload.IsMadeUp(w) ||
			(isPod && (podutil.IsPodTerminal(pod) || rules.IsStatic(pod))) || (isJob && workload.IsFinished(w))
	})
	slices.SortStableFunc(found, kube.ByName)
	return found
}

// Plan follows each workload's rollout in turn, on the cluster as the earlier ones leave it.
func (o Options) Plan(s *simulator.Scheduler, workloads []cluster.Object) Result {
	result, p := Result{Steps: []Step{}, Stays: []Step{}}, planner{explain.New(s, o.Kubectl), o}
	for _, w := range workloads {
		template := workload.Template(w)
		if pod, isPod := w.(*v1.Pod); isPod {
			template = &v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
			template.Spec.NodeName = "" // Its binding set that.
		}
		if template == nil || !p.concerns(w, template) {
			continue
		}
		step := Step{Namespace: w.GetNamespace(), Workload: cluster.Ref(w), object: w}
		if step.Outcome = p.whyFixed(w, template); step.Outcome != "" || !p.try(&step) {
			result.Stays = append(result.Stays, step)
		} else {
			result.Steps = append(result.Steps, step)
		}
	}
	return result
}

// optedIn reports whether a policy would give the workload's new pods to Berth, if they named the default scheduler.
func (p planner) optedIn(w cluster.Object, template *v1.PodTemplateSpec) bool {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.GetNamespace(), Labels: template.Labels}, Spec: template.Spec}
	pod.Spec.SchedulerName = v1.DefaultSchedulerName
	_, isDaemonSet := w.(*appsv1.DaemonSet)
	return !isDaemonSet && p.SchedulerOf(pod) != v1.DefaultSchedulerName
}

// concerns leaves out a workload that has arrived, a third scheduler's, and one to which Berth would make no difference. A workload
// that replaces its own pods has arrived only when they have.
func (p planner) concerns(w cluster.Object, template *v1.PodTemplateSpec) bool {
	isElsewhere := func(name string) bool {
		return (name == v1.DefaultSchedulerName) == p.toBerth() && (p.toBerth() || p.IsBerth(name))
	}
	name := cmp.Or(template.Spec.SchedulerName, v1.DefaultSchedulerName)
	if name == v1.DefaultSchedulerName && p.optedIn(w, template) {
		name = admission.SchedulerName
	}
	_, isDaemonSet := w.(*appsv1.DaemonSet)
	if p.toBerth() && (isDaemonSet || template.Spec.NodeName != "" || rules.IsBerthsOwn(template.Labels) || p.IsBerth(v1.DefaultSchedulerName)) {
		return false
	}
	return isElsewhere(name) || (name == p.To && rollsByItself(w) && slices.ContainsFunc(workload.PodsOf(p.State, w), func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp == nil && (isElsewhere(pod.Spec.SchedulerName) || workload.Waiting(pod) && p.RollingOut(pod) != "")
	}))
}

// whyFixed says why a change to the workload would not move it, or returns "".
func (p planner) whyFixed(w cluster.Object, template *v1.PodTemplateSpec) string {
	if !p.toBerth() && p.optedIn(w, template) {
		return fmt.Sprintf("a policy sends its namespace's pods to Berth: first label the namespace %s=false", admission.ScheduleLabel)
	}
	if p.toBerth() && rules.MaintainsNode(&template.Spec) {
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
func (p planner) try(step *Step) bool {
	w, edit := step.object, workload.PodEdit(func(t *v1.PodTemplateSpec) { t.Spec.SchedulerName = p.To })
	edited, own := workload.Edited(w, edit), workload.PodsOf(p.State, w)
	change, err := p.Kubectl.Patch(w, edited)
	if err != nil {
		step.Outcome = err.Error()
		return false
	}
	if applier := fix.Applier(w, edited); applier != "" {
		step.Outcome = applier + " sets its schedulerName, and would undo a change or fail on it: make the change there"
		return false
	}
	step.Outcome = "its next pods go to " + p.To
	if step.rolls = len(own) > 0 && rollsByItself(w); step.rolls {
		if !p.roll(step, own, edit) {
			return false
		}
	} else if why := p.whyNoNextPod(edited, own); why != "" && p.whyNoNextPod(w, own) == "" {
		step.Outcome = "its next pod would be left Pending: " + why
		return false
	}
	if edit.Alters(w) {
		step.Change = &change
		step.Cautions.Add(fix.Ownership(w, edited))
	}
	return true
}

// roll is try for a workload whose pods restart.
func (p planner) roll(step *Step, own []*v1.Pod, edit workload.PodEdit) bool {
	w := step.object
	name := cluster.NameOf(w).String()
	for _, pod := range own {
		kind, data := p.DataLeftBehind(pod)
		switch why := rules.Protected(pod); {
		case why != "":
			step.Outcome = why
			return false
		case data == "" || rules.DaemonSetRef(pod) != nil:
		case kind == simulator.LocalData && !p.LocalData:
			step.Outcome = data + ": --delete-local-data allows that"
			return false
		default:
			step.Cautions.Add(fmt.Sprintf("%s restarts, and %s", name, data))
		}
	}
	trial, plan := p.Try(), rollout.Plan{Owner: w, Edits: []workload.PodEdit{edit}}
	defer trial.Undo()
	result := rollout.Run(p.Scheduler, plan)
	switch {
	case result.Stuck != nil:
		step.Outcome, step.Cautions = "a pod would be left Pending: "+p.Reasons(result.Stuck).Cause(), nil
		trial.Undo()
		p.offerOldPodFirst(step, plan)
		return false
	case len(result.Victims) > 0:
		step.Outcome, step.Cautions = "its pods would evict "+text.List(kube.FullNames(result.Victims)), nil
		return false
	case result.OldLeft > 0 || !result.Finished():
		step.Outcome, step.Cautions = "its rollout would not end", nil
		return false
	case len(result.Nodes) == 0:
		step.Outcome = "its pods still have the old scheduler, until they next restart"
		return false
	case result.WentDown:
		step.Cautions.Add(name + " is down while its pods restart")
	}
	step.Outcome = "its pods restart on " + text.List(slices.Sorted(slices.Values(result.Nodes)))
	trial.Keep()
	return true
}

// offerOldPodFirst adds the way out for a Deployment whose new pod needs the place of an old one.
func (p planner) offerOldPodFirst(step *Step, plan rollout.Plan) {
	deployment, isDeployment := step.object.(*appsv1.Deployment)
	if !isDeployment || deployment.Spec.Strategy.RollingUpdate == nil {
		return
	}
	loosen := func(w cluster.Object) {
		w.(*appsv1.Deployment).Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(1))
	}
	change, err := p.Kubectl.Patch(deployment, workload.Changed(deployment, loosen))
	defer p.Try().Undo()
	plan.OwnerEdits = append(plan.OwnerEdits, loosen)
	if result := rollout.Run(p.Scheduler, plan); err == nil && result.Finished() {
		step.Outcome, step.Change = "it has no room for a new pod beside the old: set maxUnavailable: 1 with the command below, and move it again", &change
		if result.WentDown {
			step.Cautions.Add(cluster.NameOf(deployment).String() + " is then down while its pod restarts")
		}
	}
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
func (p planner) whyNoNextPod(w cluster.Object, own []*v1.Pod) string {
	if _, isDaemonSet := w.(*appsv1.DaemonSet); isDaemonSet {
		return ""
	}
	defer p.Try().Undo()
	for _, pod := range own {
		p.Remove(pod)
	}
	p.Put(w)
	if pod := p.Scaler(w)(); pod.Spec.NodeName == "" {
		return p.Reasons(pod).Cause()
	}
	return ""
}

// Apply makes the plan's steps one at a time, and stops at the first whose rollout does not end in time. Pods may land on other
// nodes than the plan's, so each step is proved again on a fresh read of the cluster. The result holds the steps that were begun.
func (o Options) Apply(ctx context.Context, mover *rebalance.Mover, read rebalance.Reader, plan Result) Result {
	result := Result{Steps: []Step{}, Stays: plan.Stays}
	for i, planned := range plan.Steps {
		mover.Progress(fmt.Sprintf("[%d/%d] %s in namespace %s", i+1, len(plan.Steps), planned.Workload, planned.Namespace))
		if err := o.apply(ctx, mover, read, planned, &result); err != nil {
			result.Stopped = err.Error()
			break
		}
	}
	return result
}

func (o Options) apply(ctx context.Context, mover *rebalance.Mover, read rebalance.Reader, planned Step, result *Result) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := read(ctx)
	if err != nil || s.State.Find(planned.object) == nil {
		return err
	}
	fresh := o.Plan(s, []cluster.Object{s.State.Find(planned.object)})
	if result.Stays = append(result.Stays, fresh.Stays...); len(fresh.Steps) == 0 {
		return nil
	}
	step := fresh.Steps[0]
	if step.Change != nil {
		if err := mover.Patch(ctx, step.object, step.Change.PatchType, step.Change.Patch); err != nil {
			return err
		}
	}
	result.Steps = append(result.Steps, step)
	if step.rolls && mover.AwaitRollout(ctx, step.object) != nil {
		return fmt.Errorf("the rollout of %s in namespace %s has not ended, and kubectl berth explain may say why", step.Workload, step.Namespace)
	}
	return nil
}
