package engine_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics/testutil"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/scheduler/engine"
	kit "berth.dev/berth/test/schedtest"
)

func TestGauges(t *testing.T) {
	gone := kit.Master("gone", "4", "10Gi").Obj()
	c := kit.New(t, kit.Options{Profile: kit.WithArgs("DaemonSetGate", "daemonSets: [default/logs, default/absent]")}, kit.DaemonSet("logs", nil), kit.Usage("busy", "3", "0", 0),
		kit.WithCIDRs(kit.Master("m", "4", "10Gi"), "10.0.0.0/30"), kit.Master("busy", "4", "10Gi").Obj(), kit.Node("w", "4", "10Gi").Obj(), gone,
		kit.Pod("guest", "700m", "1Gi").Annotation(v1.PodDeletionCost, "-300").Node("m").Obj(), kit.Pod("orphan", "1", "").Node("gone").Obj(), kit.Pool("odd", "Sometimes", ""))
	c.Remove(gone)

	const want = `
# HELP berth_control_plane_headroom_left_cpu_cores [ALPHA] CPU that a control-plane node can still lend.
# TYPE berth_control_plane_headroom_left_cpu_cores gauge
berth_control_plane_headroom_left_cpu_cores{node="busy",profile="berth"} 0.2
berth_control_plane_headroom_left_cpu_cores{node="m",profile="berth"} 2
# HELP berth_control_plane_headroom_left_memory_bytes [ALPHA] Memory that a control-plane node can still lend.
# TYPE berth_control_plane_headroom_left_memory_bytes gauge
berth_control_plane_headroom_left_memory_bytes{node="busy",profile="berth"} 7516192768
berth_control_plane_headroom_left_memory_bytes{node="m",profile="berth"} 6442450944
# HELP berth_control_plane_headroom_lent_cpu_cores [ALPHA] CPU that the pods on a control-plane node count for, static pods apart.
# TYPE berth_control_plane_headroom_lent_cpu_cores gauge
berth_control_plane_headroom_lent_cpu_cores{node="busy",profile="berth"} 0
berth_control_plane_headroom_lent_cpu_cores{node="m",profile="berth"} 0.7
# HELP berth_control_plane_headroom_lent_memory_bytes [ALPHA] Memory that the pods on a control-plane node count for, static pods apart.
# TYPE berth_control_plane_headroom_lent_memory_bytes gauge
berth_control_plane_headroom_lent_memory_bytes{node="busy",profile="berth"} 0
berth_control_plane_headroom_lent_memory_bytes{node="m",profile="berth"} 1073741824
# HELP berth_control_plane_live_usage [ALPHA] 1 while a fresh metrics.k8s.io sample guards the node, 0 while the formula alone does.
# TYPE berth_control_plane_live_usage gauge
berth_control_plane_live_usage{node="busy",profile="berth"} 1
berth_control_plane_live_usage{node="m",profile="berth"} 0
# HELP berth_control_plane_may_cap_memory [ALPHA] 1 while berth-guard is Ready on a control-plane node.
# TYPE berth_control_plane_may_cap_memory gauge
berth_control_plane_may_cap_memory{node="busy",profile="berth"} 0
berth_control_plane_may_cap_memory{node="m",profile="berth"} 0
# HELP berth_control_plane_overflow_pods [ALPHA] Pods that are on a control-plane node because no other node had room.
# TYPE berth_control_plane_overflow_pods gauge
berth_control_plane_overflow_pods{node="busy",profile="berth"} 0
berth_control_plane_overflow_pods{node="m",profile="berth"} 1
# HELP berth_dedicated_pools_broken [ALPHA] DedicatedPool objects that can't be evaluated.
# TYPE berth_dedicated_pools_broken gauge
berth_dedicated_pools_broken{profile="berth"} 1
# HELP berth_dedicated_pools_readable [ALPHA] 1 while the pools are loaded or their CRD is absent, 0 while pods are held for want of them.
# TYPE berth_dedicated_pools_readable gauge
berth_dedicated_pools_readable{profile="berth"} 1
# HELP berth_gate_daemonsets_missing [ALPHA] Names in daemonSets that match no DaemonSet, and so hold nothing back.
# TYPE berth_gate_daemonsets_missing gauge
berth_gate_daemonsets_missing{profile="berth"} 1
# HELP berth_nodes_awaiting_daemonsets [ALPHA] Nodes that take no pod until a named DaemonSet is Ready there.
# TYPE berth_nodes_awaiting_daemonsets gauge
berth_nodes_awaiting_daemonsets{profile="berth"} 1
# HELP berth_nodes_out_of_pod_ips [ALPHA] Nodes with no pod IP left.
# TYPE berth_nodes_out_of_pod_ips gauge
berth_nodes_out_of_pod_ips{profile="berth"} 1
`
	// Only these are compared, so that a new rule's gauges need no line here.
	var names []string
	for line := range strings.Lines(want) {
		if strings.HasPrefix(line, "# TYPE") {
			names = append(names, strings.Fields(line)[2])
		}
	}
	if err := testutil.CustomCollectAndCompare(engine.Collector(c.Scheduler), strings.NewReader(want), names...); err != nil {
		t.Error(err)
	}
}

func TestPlacementEvents(t *testing.T) {
	const taint = "dedicated=search:NoSchedule"
	c := kit.New(t, kit.Options{}, kit.Team("batch"), kit.Pool("batch", "", ""), kit.Master("m", "16", "64Gi").Obj(), kit.Node("w", "2", "8Gi").Obj(),
		kit.Node("b", "1", "8Gi").Label("pool", "batch").Obj(), kit.Node("s", "1", "8Gi").Taints(kit.Taints(taint)).Obj())
	const onMaster = "Normal PlacedOnControlPlane Placed on control-plane node m, because no other node could take the pod"
	spilled := func(node, pool string) string {
		return "Normal SpilledFromPool Placed on " + node + ", outside its dedicated pool (" + pool + "), because no node there could take the pod"
	}
	for _, tc := range []struct {
		pod  *st.PodWrapper
		want []string
	}{
		{kit.Pod("p", "1", ""), nil},
		{kit.Pod("p", "1", "").Namespace("batch"), nil},
		{kit.Pod("p", "2", "").Namespace("batch"), []string{spilled("w", "batch")}},
		{kit.Pod("p", "2", "").Tolerations(kit.Tolerating(taint)), []string{spilled("w", "search")}},
		{kit.Pod("p", "2", "").Tolerations(kit.Tolerating("dedicated=nowhere:NoSchedule")), nil},
		{kit.Pod("p", "3", ""), []string{onMaster}},
		{kit.Pod("p", "3", "").Namespace("batch"), []string{spilled("m", "batch"), onMaster}},
	} {
		outcome := c.Try(tc.pod.Obj())
		c.Profile.RunPostBindPlugins(c.Ctx, outcome.State, tc.pod.Obj(), outcome.Node)
		var got []string
		for len(c.Events.Events) > 0 {
			got = append(got, <-c.Events.Events)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("on %s: got events %q, want %q", outcome.Node, got, tc.want)
		}
	}
}
