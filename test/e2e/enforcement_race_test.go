package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

const (
	fleetSize        = 200
	waitingOutsiders = 20
)

func fleetNode(i int) string {
	return fmt.Sprintf("fleet-%03d", i)
}

func stockPod(namespace, name string) *corev1.Pod {
	pod := berthPod(namespace, name, "100m")
	pod.Spec.SchedulerName = corev1.DefaultSchedulerName
	return pod
}

func hasEnforcedTaint(node *corev1.Node) bool {
	return slices.Contains(node.Spec.Taints, enforcedTaint)
}

// checkRegistrationRace registers untainted pool nodes, as their kubelets, under a stock scheduler that has
// outsiders and nowhere else to put them.
func checkRegistrationRace(t *testing.T, c *harness.Cluster) {
	createOutsiders(t, c, "early")
	var taintedAtOnce atomic.Int32
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(8)
	for i := range fleetSize {
		group.Go(func() error {
			registered, err := actAsKubelet(ctx, c, fleetNode(i), map[string]string{"pool": enforcedPool})
			if err == nil && hasEnforcedTaint(registered) {
				taintedAtOnce.Add(1)
			}
			return err
		})
	}
	expect.Must(t, group.Wait())
	if got, want := taintedAtOnce.Load(), map[harness.Server]int32{harness.Sandbox: fleetSize}[c.Server]; got != want {
		t.Errorf("%d nodes were tainted in the write that registered them, want %d", got, want)
	}
	expect.Eventually(t, func() error {
		table := strings.Fields(mustKubectl(t, c, "", "get", "dedicatedpools"))
		got := strings.Join(table, " ")
		if !strings.HasPrefix(got, "NAME NODES READY NAMESPACES CPU MEMORY ENFORCEMENT ENFORCED WARNINGS AGE search 200 200 1 ") ||
			!strings.Contains(got, "/800 ") || !strings.Contains(got, "/6.2Ti Deny True CoversAllWorkers") {
			return fmt.Errorf("kubectl shows: %s", got)
		}
		return nil
	})

	// Enforced is True, so every node has its taint. A shared node then shows that the outsiders could be placed.
	createOutsiders(t, c, "late")
	c.Create(t, workerNode("shared", "64", nil))
	strays := map[string]int{}
	expect.Eventually(t, func() error {
		clear(strays)
		pods, err := c.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
		expect.Must(t, err)
		for _, pod := range pods.Items {
			if pod.Spec.NodeName == "" {
				return fmt.Errorf("pod %s is not bound", pod.Name)
			} else if pod.Spec.NodeName != "shared" {
				strays[pod.Labels["wave"]]++
			}
		}
		return nil
	})
	t.Logf("of %d waiting outsiders, %d landed in the pool while its nodes registered", waitingOutsiders, strays["early"])
	if strays["late"] > 0 || c.Server == harness.Sandbox && strays["early"] > 0 {
		t.Errorf("outsiders in the pool, by wave: %v", strays)
	}
	checkJoiningByLabel(t, c)
}

// checkJoiningByLabel has a kubelet label its node into the pool, which only the controller may answer with a taint.
func checkJoiningByLabel(t *testing.T, c *harness.Cluster) {
	c.Create(t, workerNode("master", "4", map[string]string{"pool": enforcedPool, "example.com/master": ""}))
	_, err := actAsKubelet(t.Context(), c, "latecomer", nil)
	expect.Must(t, err)
	for name, want := range map[string]bool{"latecomer": true, "master": false} {
		expect.Eventually(t, func() error {
			node, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
			if err == nil && hasEnforcedTaint(node) != want {
				err = fmt.Errorf("node %s has the taints %v", name, node.Spec.Taints)
			}
			return err
		})
	}
	awaitEnforced(t, c, "True", "does not taint the control plane: node master")
}

// actAsKubelet registers a node, sends a heartbeat, labels the node into the pool and sends another. It returns the
// node as it was first stored.
func actAsKubelet(ctx context.Context, c *harness.Cluster, name string, labels map[string]string) (*corev1.Node, error) {
	kubelet, err := c.User("system:node:"+name, "system:nodes")
	if err != nil {
		return nil, err
	}
	nodes := kubelet.Client.CoreV1().Nodes()
	registered, err := nodes.Create(ctx, workerNode(name, "4", labels), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	heartbeat := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, time.Now().Format(time.RFC3339))
	for _, write := range []struct {
		patch       string
		subresource []string
	}{
		{heartbeat, []string{"status"}},
		{`{"metadata":{"labels":{"pool":"` + enforcedPool + `","example.com/image":"v2"}}}`, nil},
		{heartbeat, []string{"status"}},
	} {
		if _, err := nodes.Patch(ctx, name, types.StrategicMergePatchType, []byte(write.patch), metav1.PatchOptions{}, write.subresource...); err != nil {
			return nil, fmt.Errorf("the kubelet of %s was refused: %w", name, err)
		}
	}
	return registered, nil
}

// createOutsiders returns once the scheduler has tried each of them.
func createOutsiders(t *testing.T, c *harness.Cluster, wave string) {
	for i := range waitingOutsiders {
		pod := stockPod("default", fmt.Sprintf("%s-%d", wave, i))
		pod.Labels = map[string]string{"wave": wave}
		c.Create(t, pod)
	}
	expect.Eventually(t, func() error {
		pods, err := c.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: "wave=" + wave})
		expect.Must(t, err)
		for _, pod := range pods.Items {
			if len(pod.Status.Conditions) == 0 {
				return fmt.Errorf("the scheduler has not tried pod %s", pod.Name)
			}
		}
		return nil
	})
}
