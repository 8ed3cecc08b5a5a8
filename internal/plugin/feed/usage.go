package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"

	"berth.dev/berth/internal/rules/headroom"
)

const (
	pollInterval = 3 * time.Second
	pollTimeout  = 5 * time.Second
	pollWorkers  = 8
	// firstPollGrace is how long the first pods wait for a sample, so that a restart doesn't skip the measurement.
	firstPollGrace = 2 * time.Second
)

// Samples holds usage samples by node name.
type Samples map[string]headroom.Sample

// SampleOf reads a node's metrics.
func SampleOf(metrics *metricsv1beta1.NodeMetrics) headroom.Sample {
	return headroom.Sample{Usage: headroom.AmountOf(metrics.Usage), Time: metrics.Timestamp.Time}
}

// Usage polls metrics.k8s.io until ctx ends, and calls changed when a sample comes or goes. nodes returns the
// names to ask about, and may block until they are known.
func Usage(ctx context.Context, config *rest.Config, nodes func(context.Context) []string, changed func()) (Feed[Samples], error) {
	if fixed, ok := offline(ctx, config); ok {
		return constant[Samples]{fixed.Usage}, nil
	}
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := metricsclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for metrics.k8s.io: %w", err)
	}
	p := &poller{client: client.NodeMetricses(), store: newStore(func(readings map[string]reading) Samples {
		samples := make(Samples, len(readings))
		for name, reading := range readings {
			samples[name] = reading.Sample
		}
		return samples
	}, changed, nil)}
	go p.run(ctx, nodes)
	return p.store, nil
}

// reading is a sample, with the timestamp that the API gave it.
type reading struct {
	headroom.Sample
	stamped time.Time
}

type poller struct {
	client  metricsclient.NodeMetricsInterface
	store   *store[reading, Samples]
	failing bool
}

func (p *poller) run(ctx context.Context, nodes func(context.Context) []string) {
	names := nodes(ctx)
	defer time.AfterFunc(firstPollGrace, p.store.release).Stop()
	for {
		p.poll(ctx, names)
		p.store.release()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
			names = nodes(ctx)
		}
	}
}

func (p *poller) poll(ctx context.Context, names []string) {
	limited, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	errs := make([]error, len(names))
	workqueue.ParallelizeUntil(limited, pollWorkers, len(names), func(i int) {
		metrics, err := p.client.Get(limited, names[i], metav1.GetOptions{})
		switch errs[i] = err; {
		case err == nil:
			p.record(names[i], SampleOf(metrics))
		case apierrors.IsNotFound(err):
			p.store.remove(names[i])
		}
		// After any other error the last sample stands until it is too old: overload is a likely cause.
	})
	p.store.removeIf(func(name string, known reading) bool {
		return !known.FreshAt(time.Now()) || !slices.Contains(names, name)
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

func (p *poller) record(name string, sample headroom.Sample) {
	now := time.Now()
	if !sample.FreshAt(now) {
		p.store.remove(name)
		return
	}
	p.store.edit(func() bool {
		if known, found := p.store.items[name]; found && known.stamped.Equal(sample.Time) && known.Usage == sample.Usage {
			return false
		}
		fresh := reading{Sample: sample, stamped: sample.Time}
		// A node whose clock runs ahead would otherwise hide the pods placed after its sample.
		if sample.Time.After(now) {
			fresh.Time = now
		}
		p.store.items[name] = fresh
		return true
	})
}
