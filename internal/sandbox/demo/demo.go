// Package demo runs the same manifests under the stock scheduler and under Berth, and shows both outcomes.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubectl/pkg/drain"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/simulator"
	simcluster "berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Result is what became of one story.
type Result struct {
	Story Story
	// Nodes are as they were when the workloads arrived.
	Nodes        []corev1.Node
	Stock, Berth []Outcome
}

// Run plays the stories in a new sandbox, and prints each as it ends. log may be nil.
func Run(ctx context.Context, stories []Story, out, log io.Writer) (results []Result, err error) {
	painter := text.PainterFor(out)
	if _, err := io.WriteString(out, opening); err != nil {
		return nil, err
	}
	cluster, err := sandbox.Start(ctx, sandbox.Options{Controllers: true, Kubelet: true, PoolCRD: true, Log: log})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()

	for i, story := range stories {
		result, err := compare(ctx, cluster, story)
		if err != nil {
			return results, fmt.Errorf("story %s: %w", story.Name, err)
		}
		results = append(results, result)
		if _, err := io.WriteString(out, render(painter, result, i+1, len(stories))); err != nil {
			return results, err
		}
	}
	return results, nil
}

func compare(ctx context.Context, cluster *sandbox.Cluster, story Story) (Result, error) {
	result := Result{Story: story}
	stock, stockErr := schedconfig.Stock()
	berth, berthErr := schedconfig.Default()
	err := errors.Join(stockErr, berthErr)
	if err != nil {
		return result, err
	}
	_, result.Stock, err = play(ctx, cluster, story, stock)
	if err != nil {
		return result, fmt.Errorf("under the stock scheduler: %w", err)
	}
	result.Nodes, result.Berth, err = play(ctx, cluster, story, berth)
	if err != nil {
		return result, fmt.Errorf("under Berth: %w", err)
	}
	return result, nil
}

// play runs a story under one scheduler, and leaves the cluster empty again.
func play(ctx context.Context, cluster *sandbox.Cluster, story Story, scheduler *config.KubeSchedulerConfiguration) ([]corev1.Node, []Outcome, error) {
	script, err := story.load()
	if err != nil {
		return nil, nil, err
	}
	for _, object := range slices.Concat(script.workloads, script.later) {
		if deployment, ok := object.Value.(*appsv1.Deployment); ok {
			deployment.Spec.Template.Spec.SchedulerName = scheduler.Profiles[0].SchedulerName
		}
	}
	if err := setUp(ctx, cluster, script); err != nil {
		return nil, nil, err
	}
	nodes, err := cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	// A scheduler that starts now cannot see a pod before it has seen every node.
	stop := cluster.StartScheduler(scheduler)
	outcomes, err := settle(ctx, cluster, script)
	if err == nil && story.chore != nil {
		outcomes, err = doChore(ctx, cluster, script, *story.chore, schedconfig.UsesBerth(scheduler))
	}
	if err := errors.Join(err, stop()); err != nil {
		return nil, nil, err
	}
	return nodes.Items, outcomes, tearDown(ctx, cluster, script)
}

func setUp(ctx context.Context, cluster *sandbox.Cluster, script script) error {
	if err := cluster.ApplyDecoded(ctx, script.cluster); err != nil {
		return err
	}
	for _, node := range script.recycled {
		if err := cluster.Client.CoreV1().Nodes().Delete(ctx, node.Value.GetName(), metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	return cluster.ApplyDecoded(ctx, append(script.recycled, script.workloads...))
}

// settle waits for the first workloads to be placed, and then for any later ones.
func settle(ctx context.Context, cluster *sandbox.Cluster, script script) ([]Outcome, error) {
	outcomes, err := awaitOutcomes(ctx, cluster.Client)
	if err != nil || len(script.later) == 0 {
		return outcomes, err
	}
	if err := cluster.ApplyDecoded(ctx, script.later); err != nil {
		return nil, err
	}
	return awaitOutcomes(ctx, cluster.Client)
}

// tearDown deletes what a story added, but for namespaces, which are slow to go and do no harm.
func tearDown(ctx context.Context, cluster *sandbox.Cluster, script script) error {
	for _, object := range slices.Concat(script.later, script.workloads, script.cluster, script.returned) {
		switch object.Value.(type) {
		case *appsv1.Deployment, *corev1.Pod, *corev1.Node, *v1alpha1.DedicatedPool:
			if err := cluster.Delete(ctx, object.Value); err != nil {
				return err
			}
		}
	}
	return kube.Await(ctx, time.Minute, func(ctx context.Context) error {
		pods, err := cluster.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err == nil && len(pods.Items) > 0 {
			return fmt.Errorf("pod %s has not gone", pods.Items[0].Name)
		}
		return err
	})
}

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
