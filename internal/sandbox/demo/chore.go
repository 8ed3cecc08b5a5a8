package demo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubectl/pkg/drain"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/simulator"
	simcluster "berth.dev/berth/internal/simulator/cluster"
)

// doChore adds the nodes that come back, and rebalances or drains. The outcomes say which workloads were down on the way.
func doChore(ctx context.Context, c *sandbox.Cluster, script script, options rebalance.Options, withBerth bool) ([]Outcome, error) {
	if err := c.ApplyDecoded(ctx, script.returned); err != nil {
		return nil, err
	}
	wentDown, err := watchForDowntime(ctx, c)
	if err != nil {
		return nil, err
	}
	if withBerth {
		err = applyPlan(ctx, c, options)
	} else if options.Drain != "" {
		helper := &drain.Helper{Ctx: ctx, Client: c.Client, GracePeriodSeconds: -1, Timeout: time.Minute, Out: io.Discard, ErrOut: io.Discard}
		err = errors.Join(drain.RunCordonOrUncordon(helper, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: options.Drain}}, true), drain.RunNodeDrain(helper, options.Drain))
	}
	outcomes, outcomesErr := awaitOutcomes(ctx, c.Client)
	down := wentDown()
	for i, outcome := range outcomes {
		if outcome.State == Running && down.Has(outcome.Workload) {
			outcomes[i].Why = wasDown
		}
	}
	return outcomes, cmp.Or(err, outcomesErr)
}

func applyPlan(ctx context.Context, c *sandbox.Cluster, options rebalance.Options) error {
	applier := rebalance.Applier{
		Mover:   rebalance.Mover{Client: c.Client, EvictionTimeout: time.Minute, Timeout: time.Minute, Progress: func(string) {}},
		Options: options, Show: func(rebalance.Plan) {},
		Read: func(ctx context.Context) (*simulator.Scheduler, error) {
			state, err := simcluster.FromServer(ctx, c.Config, metav1.NamespaceDefault)
			if err != nil {
				return nil, err
			}
			return simulator.New(ctx, state)
		},
	}
	_, err := applier.Apply(ctx)
	return err
}

// watchForDowntime returns a function that ends the watch, and names the apps of the default namespace that lost their last Ready pod.
func watchForDowntime(ctx context.Context, c *sandbox.Cluster) (func() sets.Set[string], error) {
	watcher, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	result := make(chan sets.Set[string])
	go func() {
		ready, down := map[types.UID]string{}, sets.New[string]()
		for event := range watcher.ResultChan() {
			if pod, isPod := event.Object.(*corev1.Pod); isPod && podutil.IsPodReady(pod) && pod.DeletionTimestamp == nil {
				ready[pod.UID] = pod.Labels["app"]
			} else if isPod && ready[pod.UID] != "" {
				if delete(ready, pod.UID); !slices.Contains(slices.Collect(maps.Values(ready)), pod.Labels["app"]) {
					down.Insert(pod.Labels["app"])
				}
			}
		}
		result <- down
	}()
	return func() sets.Set[string] { watcher.Stop(); return <-result }, nil
}
