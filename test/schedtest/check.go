package schedtest

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/test/expect"
)

// FilterCase is a row in a plugin's table: a pod against the node called "n".
type FilterCase struct {
	Name string
	// Args is the plugin's args, as YAML in flow style.
	Args    string
	Options Options
	Objects []runtime.Object
	Pod     *v1.Pod
	// Nominated waits for room on the node. Evicted names the pods that a dry run has taken off it.
	Nominated *v1.Pod
	Evicted   []string

	WantCode   fwk.Code
	WantReason string
}

// WithArgs returns a profile that gives one plugin these args.
func WithArgs(plugin, args string) string {
	return fmt.Sprintf("{pluginConfig: [{name: %s, args: {%s}}]}", plugin, args)
}

// RunFilterCases runs each case through Berth's whole profile.
func RunFilterCases(t *testing.T, plugin string, cases []FilterCase) {
	for _, tc := range cases {
		t.Run(tc.Name, func(t *testing.T) {
			if tc.Options.Profile == "" {
				tc.Options.Profile = WithArgs(plugin, tc.Args)
			}
			c := New(t, tc.Options, tc.Objects...)
			if tc.Nominated != nil {
				c.Nominate(tc.Nominated, "n")
			}
			got := c.Filter(tc.Pod, "n", tc.Evicted...)
			if got.Code() != tc.WantCode || !strings.Contains(got.Message(), tc.WantReason) {
				t.Errorf("got %v %q, want %v with %q", got.Code(), got.Message(), tc.WantCode, tc.WantReason)
			}
		})
	}
}

// Retries reports whether the plugin's queueing hints retry the pod after an object changes. before or after may
// be nil. The change goes through the scheduler's own detection of events, so one that is not registered fails.
func Retries[T v1.Node | v1.Pod](c *Cluster, plugin string, pod *v1.Pod, before, after *T) bool {
	c.tb.Helper()
	var hints []fwk.ClusterEventWithHint
	for _, extension := range c.Profile.EnqueueExtensions() {
		if extension.Name() == plugin {
			var err error
			hints, err = extension.EventsToRegister(c.Ctx)
			expect.Must(c.tb, err)
		}
	}
	for _, event := range eventsOf(before, after) {
		for _, hint := range hints {
			if !framework.MatchClusterEvents(hint.Event, event) {
				continue
			}
			verdict, err := hint.QueueingHintFn(klog.FromContext(c.Ctx), pod, before, after)
			expect.Must(c.tb, err)
			if verdict == fwk.Queue {
				return true
			}
		}
	}
	return false
}

func eventsOf[T v1.Node | v1.Pod](before, after *T) []fwk.ClusterEvent {
	resource := fwk.AssignedPod
	oldNode, isNode := any(before).(*v1.Node)
	if isNode {
		resource = fwk.Node
	}
	switch {
	case before == nil:
		return []fwk.ClusterEvent{{Resource: resource, ActionType: fwk.Add}}
	case after == nil:
		return []fwk.ClusterEvent{{Resource: resource, ActionType: fwk.Delete}}
	case isNode:
		return framework.NodeSchedulingPropertiesChange(any(after).(*v1.Node), oldNode)
	default:
		return framework.PodSchedulingPropertiesChange(any(after).(*v1.Pod), any(before).(*v1.Pod), true)
	}
}

// BenchmarkFilter times one plugin's Filter for the pod, on each of the cluster's nodes in turn.
func BenchmarkFilter(b *testing.B, c *Cluster, plugin string, pod *v1.Pod) {
	nodes, state := c.Snapshot(), framework.NewCycleState()
	_, status, _ := c.Profile.RunPreFilterPlugins(c.Ctx, state, pod)
	expect.Must(c.tb, status.AsError())
	for _, extension := range c.Profile.EnqueueExtensions() {
		if filter, ok := extension.(fwk.FilterPlugin); ok && extension.Name() == plugin {
			for i := 0; b.Loop(); i++ {
				if status := filter.Filter(c.Ctx, state, pod, nodes[i%len(nodes)]); status.IsError() {
					b.Fatal(status)
				}
			}
			return
		}
	}
	b.Fatalf("the profile has no filter called %s", plugin)
}
