package engine_test

import (
	"context"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

func TestPodGroupSparesMembers(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.GenericWorkload, true)
	member := kit.Pod("member", "1", "").Namespace("search").Node("s").Obj()
	c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: DynamicResources}]}}}"},
		kit.Team("search"), kit.Pool("search", "", v1alpha1.OutsidersLastResort), kit.Node("s", "2", "8Gi").Label("pool", "search").Obj(),
		member, kit.Pod("borrower", "1", "").Node("s").Obj())
	residents := func() (pods []*v1.Pod) {
		node, err := c.Profile.SnapshotSharedLister().NodeInfos().Get("s")
		if err != nil {
			t.Fatal(err)
		}
		for _, info := range node.GetPods() {
			pods = append(pods, info.GetPod())
		}
		return pods
	}
	c.Try(kit.Pod("gang", "2", "").Obj()) // Preemption follows a cycle that failed.

	for namespace, wantSpared := range map[string]int{"default": 1, "search": 0} {
		group := &framework.PodGroupInfo{
			Namespace: namespace, Name: "gang", Type: fwk.PodGroupKeyType, UnscheduledPods: []*v1.Pod{kit.Pod("gang", "2", "").Namespace(namespace).Obj()},
			PodGroup: &schedulingv1beta1.PodGroup{Spec: schedulingv1beta1.PodGroupSpec{Priority: new(int32(1000))}},
		}
		// Preemption takes off every pod that it may evict, and then asks whether the group fits.
		spared := -1
		_, status := c.Profile.RunPodGroupPostFilterPlugins(c.Ctx, framework.NewCycleState(), group, func(context.Context) (*fwk.PodGroupAssignments, *fwk.Status) {
			spared = len(residents())
			return nil, fwk.NewStatus(fwk.Unschedulable)
		})
		if spared != wantSpared {
			t.Errorf("a group in %s spares %d pods, want %d: %v", namespace, spared, wantSpared, status)
		}
		if !slices.Contains(residents(), member) {
			t.Errorf("after a group in %s, the snapshot lacks the member as it was", namespace)
		}
	}
}
