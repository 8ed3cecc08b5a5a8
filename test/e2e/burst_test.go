package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

const (
	burstPods = 1000
	// A /27 has 32 addresses, of which host-local hands out all but three.
	podsPerRange = 29
	// 80% of 8 cores, less the baseline of 500m, in pods of 100m. The node itself would take 80.
	podsPerMaster = 59
)

// room is what a node can take of the burst's pods, worked out apart from the scheduler's rules.
type room struct {
	pods int
	// owner is the one namespace that may use the node, if there is one.
	owner string
	gone  bool
}

// burst is a thousand equal pods on a cluster that has room for 959. Every node runs out of addresses or of
// headroom before it runs out of CPU, so no stock rule would stop Berth from overfilling it.
type burst struct {
	*harness.Cluster
	rooms map[string]*room
}

func newBurst(t *testing.T, c *harness.Cluster, values string) *burst {
	c.Install(t, withoutOwnPods+values)
	c.StartStockScheduler(t)
	b := &burst{Cluster: c, rooms: map[string]*room{}}
	add := func(node *corev1.Node, bits int, r room) {
		node.Spec.PodCIDRs = []string{fmt.Sprintf("10.0.%d.0/%d", len(b.rooms), bits)}
		b.rooms[node.Name] = &r
		c.Create(t, node)
	}
	add(masterNode("master-0", "8"), 24, room{pods: podsPerMaster})
	add(masterNode("master-1", "8"), 24, room{pods: podsPerMaster})
	add(masterNode("master-2", "8"), 27, room{pods: podsPerRange})
	for i := range 22 {
		add(workerNode(fmt.Sprint("worker-", i), "8", nil), 27, room{pods: podsPerRange})
	}
	for _, pool := range []string{"search", "batch"} {
		for i := range 3 {
			add(workerNode(fmt.Sprint(pool, "-", i), "8", map[string]string{"pool": pool}), 27, room{pods: podsPerRange, owner: pool})
		}
		c.Create(t, poolFor(pool), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pool, Name: "default"}})
	}
	return b
}

// create makes the pods numbered from first up to end in the background, through any outage. Search has more pods
// than its pool takes, and batch has fewer, which leaves room that no other pod may use.
func (b *burst) create(t *testing.T, first, end int) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		workqueue.ParallelizeUntil(t.Context(), 8, end-first, func(i int) {
			pod := berthPod("default", fmt.Sprint("pod-", first+i), "100m")
			switch (first + i) % 20 {
			case 0, 1, 2:
				pod.Namespace = "search"
			case 3:
				pod.Namespace = "batch"
			}
			// If this never succeeds, awaitOutcome misses the pod.
			_ = wait.PollUntilContextCancel(t.Context(), 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				_, err := b.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
				return err == nil || apierrors.IsAlreadyExists(err), nil
			})
		})
	}()
}

func (b *burst) pods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := b.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.schedulerName=berth"})
	return list.Items, err
}

// awaitOutcome fails at once if a node is overfilled, and in the end if a pod is stranded. It calls meanwhile
// before each look.
func (b *burst) awaitOutcome(t *testing.T, meanwhile func()) {
	t.Helper()
	expect.Eventually(t, func() error {
		meanwhile()
		pods, err := b.pods(t.Context())
		if err != nil {
			return err
		}
		held := map[string]int{}
		for _, pod := range pods {
			node := pod.Spec.NodeName
			held[node]++
			switch r := b.rooms[node]; {
			case node == "":
			case held[node] > r.pods:
				t.Fatalf("%s has more than the %d pods that it has room for", node, r.pods)
			case r.owner != "" && r.owner != pod.Namespace:
				t.Fatalf("%s/%s is on %s, in another's pool", pod.Namespace, pod.Name, node)
			}
		}
		if len(pods) != burstPods {
			return fmt.Errorf("%d of %d pods exist", len(pods), burstPods)
		}
		for i := range pods {
			if err := b.settled(&pods[i], held); err != nil {
				return err
			}
		}
		t.Logf("%d pods are bound, and %d fit nowhere", burstPods-held[""], held[""])
		return nil
	})
}

// settled returns nil for a pod that runs, or that fits nowhere and says so.
func (b *burst) settled(pod *corev1.Pod, held map[string]int) error {
	if node := pod.Spec.NodeName; node != "" {
		// The pods of a deleted node are for the pod garbage collector, which the sandbox lacks.
		if pod.Status.PodIP == "" && !b.rooms[node].gone {
			return fmt.Errorf("%s has no address on %s", pod.Name, node)
		}
		return nil
	}
	for node, r := range b.rooms {
		if !r.gone && held[node] < r.pods && (r.owner == "" || r.owner == pod.Namespace) {
			return fmt.Errorf("%s waits, though %s has only %d of %d pods: %v", pod.Name, node, held[node], r.pods, pod.Status.Conditions)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return nil
		}
	}
	return fmt.Errorf("%s waits and does not say why: %v", pod.Name, pod.Status.Conditions)
}
