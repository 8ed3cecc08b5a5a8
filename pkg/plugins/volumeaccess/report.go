package volumeaccess

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
)

func driverAdvice(driver string) string {
	return fmt.Sprintf("The DaemonSet of %s has to run on the node, which may take a toleration for the node's taint.", driver)
}

func (t tie) String() string {
	return fmt.Sprintf("claim %s is ReadWriteOnce, and pod %s has it on %s", t.claim, t.holder.Name, t.holder.Spec.NodeName)
}

// lasts reports whether the holder keeps the volume for as long as the pod needs it: the two are replicas of one workload.
func (t tie) lasts(pod *v1.Pod) bool {
	own, theirs := metav1.GetControllerOfNoCopy(pod), metav1.GetControllerOfNoCopy(t.holder)
	return own != nil && theirs != nil && own.UID == theirs.UID && own.Kind != "Job"
}

func (pl *volumeAccess) Explain(_ context.Context, _ plugin.Cluster, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil
	}
	var refusals []plugin.Refusal
	driver, held := pl.check(s, info.Node().Name, needsLift(cycleState, pod, info.Node()))
	if driver != "" {
		refusals = append(refusals, plugin.Refusal{Reason: reasonDriver, Text: "does not run the CSI driver " + driver, Advice: driverAdvice(driver)})
	}
	if held != nil {
		refusals = append(refusals, plugin.Refusal{Reason: reasonHeld, Text: held.String(), Temporary: !held.lasts(pod)})
	}
	return refusals
}

// WhyNoStart counts an older revision as a holder too, since that is what keeps the pod from starting.
func (pl *volumeAccess) WhyNoStart(_ context.Context, pod *v1.Pod, info fwk.NodeInfo) *plugin.Refusal {
	if pod.Status.Phase != v1.PodPending && pod.Status.Phase != "" {
		return nil
	}
	mounts, node := pl.mountsOf(pod), info.Node().Name
	switch driver, held := pl.check(pl.stateOf(pod, mounts, func(*v1.Pod) bool { return true }), node, false); {
	case driver != "":
		return &plugin.Refusal{Volume: true, Reason: reasonDriver, Text: node + " does not run the CSI driver " + driver, Advice: driverAdvice(driver)}
	case held != nil:
		return &plugin.Refusal{Volume: true, Reason: reasonHeld, Text: held.String(), Temporary: !held.lasts(pod) && !pl.isOtherRevision(pod, held.holder)}
	}
	return nil
}
