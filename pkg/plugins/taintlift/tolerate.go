package taintlift

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// tolerateDelay lets a burst's bindings reach the server first.
const tolerateDelay = 3 * time.Second

// Reserve has the binding record the taints that are lifted, so that a restart can't lose what is still to be tolerated.
func (pl *taintLift) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	info, err := pl.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	var lifted []string
	for _, taint := range info.Node().Spec.Taints {
		if plugin.RankingOf(state).Lifts(info.Node(), &taint) && !rules.Tolerates(pod.Spec.Tolerations, taint) {
			lifted = append(lifted, taint.ToString())
		}
	}
	if len(lifted) > 0 {
		plugin.AnnotateBinding(state, rules.LiftedAnnotation, strings.Join(lifted, ","))
	}
	return nil
}

func (*taintLift) Unreserve(context.Context, fwk.CycleState, *v1.Pod, string) {}

// untolerated returns the taints that were lifted for a bound pod, that its node still has, and that it has yet to tolerate.
func (pl *taintLift) untolerated(pod *v1.Pod) []v1.Taint {
	return slices.DeleteFunc(rules.LiftedTaints(pod), func(taint v1.Taint) bool {
		node, err := pl.nodes.Get(pod.Spec.NodeName)
		return err != nil || pod.DeletionTimestamp != nil || rules.Tolerates(pod.Spec.Tolerations, taint) ||
			!slices.ContainsFunc(node.Spec.Taints, func(has v1.Taint) bool { return has.MatchTaint(&taint) && has.Value == taint.Value })
	})
}

// tolerate writes the whole list, so that a repeat changes nothing. The server refuses one that has gone stale.
func (pl *taintLift) tolerate(ctx context.Context, pod *v1.Pod) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Tolerations []v1.Toleration `json:"tolerations"`
		} `json:"spec"`
	}
	patch.Metadata.UID, patch.Spec.Tolerations = pod.UID, slices.Clone(pod.Spec.Tolerations)
	for _, taint := range pl.untolerated(pod) {
		patch.Spec.Tolerations = append(patch.Spec.Tolerations, rules.TolerationFor(taint))
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	client, err := pl.client()
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, data, metav1.PatchOptions{})
	if apierrors.IsForbidden(err) {
		pl.refused.Do(func() {
			klog.FromContext(ctx).Error(err, "Can't add the toleration for a lifted taint, so a descheduler may evict such pods", "pod", klog.KObj(pod))
		})
	}
	return err
}
