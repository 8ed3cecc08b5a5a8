package podcidr_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/plugins/podcidr"
	kit "berth.dev/berth/test/schedtest"
)

// gone is a step that deletes its object.
type gone struct{ kube.Object }

// replay returns a scheduler that has seen the objects come, change and go in order.
func replay(t *testing.T, args string, steps ...kube.Object) *simulator.Scheduler {
	state := cluster.New(kit.Team("default"))
	state.Berth.Config = "---\n{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [" + kit.WithArgs(podcidr.Name, args) + "]}"
	s, err := simulator.New(t.Context(), state)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range steps {
		if deleted, ok := step.(gone); ok {
			s.Remove(deleted.Object)
		} else {
			s.Put(step)
		}
	}
	return s
}

func nodeWith(cidr string, annotations ...string) *v1.Node {
	node := kit.Node("n", "4", "8Gi")
	for pair := range slices.Chunk(annotations, 2) {
		node.Annotation(pair[0], pair[1])
	}
	return kit.WithCIDRs(node, cidr)
}

func noAddressFor(pod *v1.Pod) *v1.Event {
	return &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name + ".1"},
		InvolvedObject: v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Reason:         "FailedCreatePodSandBox", Message: "no IP addresses available in range set",
	}
}

const flannel = "flannel.alpha.coreos.com/backend-type"

func TestHistory(t *testing.T) {
	type steps = []kube.Object
	const open, closed = fwk.Success, fwk.UnschedulableAndUnresolvable
	roomy, tiny := nodeWith("10.0.0.0/24"), nodeWith("10.0.0.0/31")
	stuck, started, other := resident("a").Obj(), at(resident("a"), "10.0.0.2"), resident("b").Obj()
	event, elsewhere := noAddressFor(stuck), noAddressFor(stuck)
	elsewhere.Namespace = "tenant"
	dated, successor := noAddressFor(stuck), nodeWith("10.0.0.0/24")
	dated.LastTimestamp, successor.CreationTimestamp = metav1.Unix(1000, 0), metav1.Unix(2000, 0)
	ownInterface := resident("a").Req(map[v1.ResourceName]string{"vpc.amazonaws.com/pod-eni": "1"}).Obj()
	outside, inside := at(resident("outside"), "192.0.2.1"), at(resident("inside").CreationTimestamp(metav1.Now()), "10.0.0.1")

	for _, tc := range []struct {
		name, args string
		steps      steps
		want       fwk.Code
	}{
		{name: "the CNI has no address", steps: steps{roomy, stuck, event}, want: closed},
		{name: "the event comes first", steps: steps{roomy, event, stuck}, want: closed},
		{name: "on a node with no limit", steps: steps{kit.Node("n", "4", "8Gi").Obj(), stuck, event}, want: closed},
		{name: "over an override", steps: steps{nodeWith("10.0.0.0/24", "berth.dev/pod-ips", "9"), stuck, event}, want: closed},
		{name: "for a running pod after a reboot", steps: steps{roomy, resident("a").Phase(v1.PodRunning).Obj(), event}, want: closed},
		{name: "under HostLocal", args: "ipam: HostLocal", steps: steps{roomy, stuck, event}, want: closed},
		{name: "under Disabled", args: "ipam: Disabled", steps: steps{roomy, stuck, event}, want: open},
		{name: "the pod gets an IP", steps: steps{roomy, stuck, event, started}, want: open},
		{name: "while another has none", steps: steps{roomy, stuck, event, other, noAddressFor(other), started}, want: closed},
		{name: "and drops it as it goes", steps: steps{roomy, stuck, event, started, stuck, gone{stuck}}, want: open},
		{name: "and later fails again", steps: steps{roomy, stuck, event, started, stuck, event}, want: closed},
		{name: "the pod goes without one", steps: steps{roomy, stuck, event, gone{stuck}, gone{event}}, want: closed},
		{name: "the event expires", steps: steps{roomy, stuck, event, gone{event}}, want: open},
		{name: "an earlier pod of that name", steps: steps{roomy, resident("a").UID("later").Obj(), event}, want: open},
		{name: "an event in another namespace", steps: steps{roomy, stuck, elsewhere}, want: open},
		{name: "a pod that is not bound", steps: steps{roomy, kit.Pod("a", "", "").Obj(), event}, want: open},
		{name: "a pod that waits for an interface of its own", steps: steps{roomy, ownInterface, event}, want: open},
		{name: "the node registers again", steps: steps{roomy, stuck, event, gone{roomy}, roomy}, want: open},
		{name: "an event from before it registered", steps: steps{successor, stuck, dated}, want: open},
		{name: "a pod with further networks", steps: steps{roomy, resident("a").Annotation("k8s.v1.cni.cncf.io/networks", "storage").Obj(), event}, want: open},

		{name: "an IP outside the range outlasts its pod", steps: steps{tiny, outside, gone{outside}}, want: open},
		{name: "also against a CNI's marks", steps: steps{nodeWith("10.0.0.0/31", flannel, ""), outside, gone{outside}}, want: open},
		{name: "until a pod gets one inside", steps: steps{tiny, outside, gone{outside}, inside, gone{inside}}, want: closed},
		{name: "even before that pod has gone", steps: steps{tiny, outside, inside, gone{outside}}, want: closed},
		{name: "or the range changes", steps: steps{tiny, outside, gone{outside}, nodeWith("10.0.0.0/31", "kube-router.io/pod-cidr", "10.1.0.0/31")}, want: closed},
		{name: "or the node is registered again", steps: steps{tiny, outside, gone{outside}, gone{tiny}, tiny}, want: closed},
		{name: "a pod that outlives a range counts against the next", steps: steps{kit.Node("n", "4", "8Gi").Obj(), outside, tiny, gone{outside}}, want: open},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s, got := replay(t, tc.args, tc.steps...), open
			for _, status := range s.Diagnose(kit.Pod("p", "", "").Obj()).Refusals(s.Node("n")) {
				if got = status.Code(); !strings.Contains(status.Message(), "pod IP") {
					t.Errorf("refused for %q", status.Message())
				}
			}
			if got != tc.want {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

func TestReports(t *testing.T) {
	stuck, holder := resident("stuck").Obj(), at(resident("holder"), "10.0.0.2")
	peer := kit.WithCIDRs(kit.Node("peer", "4", "8Gi").Annotation(flannel, ""), "10.1.0.0/24")
	for _, tc := range []struct {
		name       string
		steps      []kube.Object
		wantText   string
		wantChecks []string
		wantGauges []float64
	}{
		{"a leak", []kube.Object{nodeWith("10.0.0.0/24"), holder, noAddressFor(stuck)},
			`on n, host-local says "no IP addresses available" with only 1 of 253 in use, so the rest have probably leaked`, []string{"CNIOutOfAddresses"}, []float64{1, 1}},
		{"a node with no limit", []kube.Object{kit.Node("n", "4", "8Gi").Obj(), noAddressFor(stuck)},
			"subnet is used up", []string{"CNIOutOfAddresses"}, []float64{1, 1}},
		{"a range that is really full", []kube.Object{nodeWith("10.0.0.0/30"), holder, noAddressFor(stuck)},
			"n has 1 pod IP (10.0.0.0/30, host-local) for 2 pods", []string{"MaxPodsAboveAddresses"}, []float64{1, 0}},
		{"no range beside Flannel", []kube.Object{kit.Node("n", "4", "8Gi").Obj(), peer}, "n has no pod range", []string{"NoPodRange"}, []float64{0, 0}},
		{"where pods get IPs all the same", []kube.Object{kit.Node("n", "4", "8Gi").Obj(), peer, holder}, "", nil, []float64{0, 0}},
		{"no range, and no Flannel", []kube.Object{kit.Node("n", "4", "8Gi").Obj(), peer, gone{peer}}, "", nil, []float64{0, 0}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := replay(t, "", append(tc.steps, stuck)...)
			if _, got := s.WhyNoStart(stuck); (got == nil) != (tc.wantText == "") || (got != nil && !strings.Contains(got.Text, tc.wantText)) {
				t.Errorf("the stuck pod: got %+v, want %q", got, tc.wantText)
			}
			auditor, _ := plugin.Named[plugin.Auditor](s.Berth.Framework(), podcidr.Name)
			var checks []string
			for _, finding := range auditor.Audit(t.Context(), s.ForPlugins(fix.Kubectl{}.On)) {
				checks = append(checks, finding.Check)
			}
			if !slices.Equal(checks, tc.wantChecks) {
				t.Errorf("audit: got %q, want %q", checks, tc.wantChecks)
			}
			reader, _ := plugin.Named[plugin.NodeReader](s.Berth.Framework(), podcidr.Name)
			reading := reader.ReadNode(t.Context(), s.Node("n"))
			if got := []float64{reading.Samples[0].Value, reading.Samples[1].Value}; !slices.Equal(got, tc.wantGauges) || len(reading.Holds) != int(got[1]) {
				t.Errorf("nodes: got gauges %v and holds %q, want %v", got, reading.Holds, tc.wantGauges)
			}
		})
	}
}
