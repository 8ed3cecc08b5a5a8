package controlplaneheadroom

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules"
)

const (
	pollInterval = 3 * time.Second
	pollTimeout  = 5 * time.Second
	pollWorkers  = 8
	// firstPollGrace is how long the first pods wait for a sample, so that a restart doesn't skip the measurement.
	firstPollGrace = 2 * time.Second
)

var nodeMetricsKind = &kube.Kind{
	Example: &metricsv1beta1.NodeMetrics{}, APIVersion: "metrics.k8s.io/v1beta1", Name: "NodeMetrics", Resource: "nodes",
	Loss: "control-plane headroom leaves out measured usage",
}

// usagePoller keeps the latest sample of each control-plane node. A nil one has none.
type usagePoller struct {
	client  metricsclient.NodeMetricsInterface
	changed func(node string, used rules.Amount)
	// started ends with the first poll.
	started context.Context
	failing bool

	mu     sync.Mutex
	latest samples
}

// pollUsage polls metrics.k8s.io until ctx ends, and calls changed when a node's sample comes or goes. nodes returns the
// names to ask about, and may block until they are known.
func pollUsage(ctx context.Context, config *rest.Config, nodes func() []string, changed func(node string, used rules.Amount)) (*usagePoller, error) {
	started, start := context.WithCancel(ctx)
	p := &usagePoller{changed: changed, started: started}
	if feed.Offline(ctx, config, nodeMetricsKind, func(object kube.Object, _ bool) { p.record(object.GetName(), object.(*metricsv1beta1.NodeMetrics)) }) {
		start()
		return p, nil
	}
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := metricsclient.NewForConfig(config)
	if err != nil {
		start()
		return nil, fmt.Errorf("making a client for metrics.k8s.io: %w", err)
	}
	p.client = client.NodeMetricses()
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		names := nodes()
		defer time.AfterFunc(firstPollGrace, start).Stop()
		p.poll(ctx, names)
		start()
	}, pollInterval)
	return p, nil
}

// await returns the samples once the first poll has ended.
func (p *usagePoller) await(ctx context.Context) samples {
	if p != nil {
		select {
		case <-p.started.Done():
		case <-ctx.Done():
		}
	}
	return p.current()
}

func (p *usagePoller) current() samples {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest
}

func (p *usagePoller) poll(ctx context.Context, names []string) {
	limited, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	errs := make([]error, len(names))
	workqueue.ParallelizeUntil(limited, pollWorkers, len(names), func(i int) {
		metrics, err := p.client.Get(limited, names[i], metav1.GetOptions{})
		// No error drops a sample: metrics-server answers 404 for a node that is too busy to be scraped.
		errs[i] = err
		if err == nil {
			p.record(names[i], metrics)
		}
	})
	p.update(func(latest samples) {
		maps.DeleteFunc(latest, func(name string, s sample) bool { return !s.freshAt(time.Now()) || !slices.Contains(names, name) })
	})

	first := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	switch logger := klog.FromContext(ctx); {
	case first >= 0 && !p.failing && ctx.Err() == nil:
		logger.Info("No live usage for a control-plane node: without a fresh sample the formula alone decides", "node", names[first], "cause", errs[first])
	case first < 0 && p.failing:
		logger.Info("Live usage is available again")
	}
	p.failing = first >= 0
}

func (p *usagePoller) record(node string, metrics *metricsv1beta1.NodeMetrics) {
	next := sampleOf(metrics, time.Now())
	p.update(func(latest samples) {
		if known := latest[node]; next.freshAt(time.Now()) && (!known.stamped.Equal(next.stamped) || known.usage != next.usage) {
			latest[node] = next
		}
	})
}

// update edits a copy of the samples, since cycles hold on to the ones that they were given.
func (p *usagePoller) update(edit func(samples)) {
	p.mu.Lock()
	next := samples{}
	maps.Copy(next, p.latest)
	edit(next)
	previous := p.latest
	p.latest = next
	p.mu.Unlock()
	for node := range sets.KeySet(previous).Union(sets.KeySet(next)) {
		if previous[node] != next[node] {
			p.changed(node, next[node].usage)
		}
	}
}
