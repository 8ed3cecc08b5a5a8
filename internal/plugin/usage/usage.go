// Package usage follows the measured use of nodes, in one list of NodeMetrics for all of a scheduler's plugins.
package usage

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// MaxAge is the age at which a sample stops counting.
const MaxAge = 2 * time.Minute

// Sample is the measured use of a whole machine, so it can exceed what is allocatable.
type Sample struct {
	Used rules.Amount
	// Stamped is the time that the API gave it. taken is the same, but never later than it was first seen: a node
	// whose clock runs ahead would otherwise hide the pods placed after its sample.
	Stamped, taken time.Time
	// window is how long before that the measuring began.
	window time.Duration
}

// Samples holds samples by node name. It is never changed.
type Samples map[string]Sample

// SampleOf reads what the API reported, and was first seen now.
func SampleOf(metrics *metricsv1beta1.NodeMetrics, now time.Time) Sample {
	s := Sample{Used: rules.AmountOf(metrics.Usage), Stamped: metrics.Timestamp.Time, taken: metrics.Timestamp.Time}
	s.window = min(max(metrics.Window.Duration, 0), MaxAge)
	if s.taken.After(now) {
		s.taken = now
	}
	return s
}

// FreshAt reports whether the sample still counts. The zero Sample never does.
func (s Sample) FreshAt(now time.Time) bool { return now.Sub(s.taken) < MaxAge }

// Predates reports whether something happened too late for the sample to show all of it.
func (s Sample) Predates(event time.Time) bool {
	// The API keeps whole seconds, so the window's first second counts as later.
	return !event.Before(s.taken.Add(-s.window).Truncate(time.Second))
}

// Misses reports whether a pod on the sample's node was placed or started too late for the sample to include all of it.
func (p *Poller) Misses(sample Sample, pod *v1.Pod) bool {
	placed, known := placedAt(pod)
	if !known {
		// The scheduler's copy of a pod that is nominated or being bound doesn't show that.
		stored, err := p.pods.Pods(pod.Namespace).Get(pod.Name)
		if err != nil || stored.UID != pod.UID || stored.Spec.NodeName == "" {
			return true
		}
		placed, _ = placedAt(stored)
	}
	return sample.Predates(placed)
}

// placedAt returns when the pod was bound or, if that was later, when it started. One with no condition was created with its nodeName.
func placedAt(pod *v1.Pod) (placed time.Time, known bool) {
	times := []time.Time{pod.CreationTimestamp.Time}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == v1.ConditionTrue && (condition.Type == v1.PodScheduled || condition.Type == v1.PodReady) {
			times, known = append(times, condition.LastTransitionTime.Time), true
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if running := container.State.Running; running != nil {
			times = append(times, running.StartedAt.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare), known
}

// Estimate returns what a pod with these requests is taken to use until a sample shows it.
func Estimate(requests rules.Amount) rules.Amount {
	return requests.AtLeast(rules.Amount{MilliCPU: 100, Memory: 200 << 20})
}

// RequestsOf returns what a pod requests in all.
func RequestsOf(pod *v1.Pod) rules.Amount {
	return rules.AmountOf(resourcehelper.PodRequests(kube.ClampPod(pod), resourcehelper.PodResourcesOptions{}))
}

// OfPod returns what a pod's containers use in all.
func OfPod(metrics *metricsv1beta1.PodMetrics) (used rules.Amount) {
	for _, container := range metrics.Containers {
		used = used.Plus(rules.AmountOf(container.Usage))
	}
	return used
}

const (
	// interval is metrics-server's own. Lists are shortestPause apart while a pod hangs on the answer.
	interval      = 15 * time.Second
	shortestPause = 3 * time.Second
	// pausePerList makes the pause that many times as long as a list takes, which spares a large cluster.
	pausePerList = 20
	listTimeout  = 10 * time.Second
	// firstWait is how long the first cycle waits for the first list. Later ones wait for longestWait, since they hold up other pods,
	// and an earlier sample still stands.
	firstWait, longestWait = 2 * time.Second, 250 * time.Millisecond
)

// Input is that of a plugin that calls Follow.
var Input = plugin.Input{Verbs: []string{"list"}, Kind: &kube.Kind{
	Example: &metricsv1beta1.NodeMetrics{}, APIVersion: "metrics.k8s.io/v1beta1", Name: "NodeMetrics", Resource: "nodes",
	Loss: "measured use is left out",
}}

// Subscriber is a plugin with pods that a sample can hold back.
type Subscriber struct {
	// Changed is told of each node whose sample has come or gone.
	Changed func(node string, sample Sample)
	// Waiting reports whether there are such pods now.
	Waiting func() bool
}

// Poller keeps the latest sample of each node. A nil one has none.
type Poller struct {
	pods corelisters.PodLister
	due  chan struct{}

	mu     sync.Mutex
	latest Samples
	// listed is closed when the next list has ended. A cycle may wait for that from the time worthWaiting. It is nil until the
	// Poller runs.
	listed       chan struct{}
	worthWaiting time.Time
	subscribers  []Subscriber
}

// Follow returns the scheduler's Poller, which lists metrics.k8s.io from the time that the scheduler's informers start.
func Follow(handle fwk.Handle) *Poller {
	return plugin.Shared(handle, func() *Poller {
		p := &Poller{pods: handle.SharedInformerFactory().Core().V1().Pods().Lister(), due: make(chan struct{}, 1), latest: Samples{}}
		informer := feed.Register(handle.SharedInformerFactory(), Input.Example, func(ctx context.Context) { p.run(ctx, handle.KubeConfig()) })
		// Samples may also be handed to the informer, between cycles. Adding a handler to it can't fail.
		_ = plugin.OnChange(informer, func(before, after *metricsv1beta1.NodeMetrics) {
			if delete(p.latest, cmp.Or(before, after).Name); after != nil {
				p.latest.record(after, time.Now())
			}
		})
		return p
	})
}

// Subscribe adds a subscriber.
func (p *Poller) Subscribe(s Subscriber) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.subscribers = append(p.subscribers, s)
}

// Current returns the samples that there are. Some may have just become too old.
func (p *Poller) Current() Samples {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest
}

// Latest is Current, after a short wait for a new list if the last is some seconds old, or there has been none.
func (p *Poller) Latest(ctx context.Context) Samples {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	listed, waits := p.listed, p.listed != nil && time.Now().After(p.worthWaiting)
	wait := longestWait
	if p.worthWaiting.IsZero() {
		wait = firstWait
	}
	p.mu.Unlock()
	if !waits {
		return p.Current()
	}
	select {
	case p.due <- struct{}{}:
	default:
	}
	select {
	case <-listed:
	case <-ctx.Done():
	case <-time.After(wait):
		p.mu.Lock()
		p.worthWaiting = time.Now().Add(interval)
		p.mu.Unlock()
	}
	return p.Current()
}

func (p *Poller) run(ctx context.Context, config *rest.Config) {
	if config == nil {
		return
	}
	source := &source{client: discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()} // The scheduler's own client was made from the same config.
	p.mu.Lock()
	p.listed = make(chan struct{})
	p.mu.Unlock()
	for failing := false; ctx.Err() == nil; {
		began := time.Now()
		items, err := source.list(ctx)
		switch logger := klog.FromContext(ctx); {
		case err != nil && !failing && ctx.Err() == nil:
			logger.Info("Can't list the nodes of metrics.k8s.io: without fresh samples, requests and limits alone decide", "cause", err)
		case err == nil && failing:
			logger.Info("Measured use is available again")
		}
		pause := min(max(shortestPause, pausePerList*time.Since(began)), interval)
		worthWaiting := time.Now().Add(pause)
		if failing = err != nil; failing {
			worthWaiting = time.Now().Add(2 * interval)
		}
		subscribers := p.update(items, worthWaiting)
		for slept, wanted := time.Duration(0), false; !wanted; {
			step := min(pause, interval-slept)
			select {
			case <-ctx.Done():
				return
			case <-p.due:
				wanted = true
			case <-time.After(step):
				slept += step
				wanted = slept >= interval || slices.ContainsFunc(subscribers, func(s Subscriber) bool { return s.Waiting() })
			}
		}
	}
}

// source lists whichever version of metrics.k8s.io is served. They all have the same fields.
type source struct {
	client rest.Interface
	// version is empty until discovery has answered, and again after a list has failed.
	version string
}

func (s *source) list(ctx context.Context) (_ []metricsv1beta1.NodeMetrics, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if s.version == "" {
		if s.version, err = kube.PreferredVersion(ctx, s.client, metricsv1beta1.GroupName); err != nil {
			return nil, err
		}
	}
	var list metricsv1beta1.NodeMetricsList
	data, err := s.client.Get().AbsPath("/apis", s.version, "nodes").SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
	if err != nil {
		s.version = ""
		return nil, err
	}
	err = json.Unmarshal(data, &list)
	return list.Items, err
}

// update keeps a sample that a list lacks: metrics-server leaves out a node that is too busy to be scraped.
func (p *Poller) update(items []metricsv1beta1.NodeMetrics, worthWaiting time.Time) []Subscriber {
	now, previous := time.Now(), p.Current()
	next := maps.Clone(previous)
	for i := range items {
		next.record(&items[i], now)
	}
	maps.DeleteFunc(next, func(_ string, s Sample) bool { return !s.FreshAt(now) })

	p.mu.Lock()
	select {
	case <-p.due: // This list answers it.
	default:
	}
	close(p.listed)
	p.latest, p.listed, p.worthWaiting = next, make(chan struct{}), worthWaiting
	subscribers := p.subscribers
	p.mu.Unlock()

	for _, s := range subscribers {
		for node, sample := range next {
			if previous[node] != sample {
				s.Changed(node, sample)
			}
		}
		for node := range previous {
			if _, kept := next[node]; !kept {
				s.Changed(node, Sample{})
			}
		}
	}
	return subscribers
}

func (s Samples) record(metrics *metricsv1beta1.NodeMetrics, now time.Time) {
	if next, known := SampleOf(metrics, now), s[metrics.Name]; next.FreshAt(now) && (!known.Stamped.Equal(next.Stamped) || known.Used != next.Used) {
		s[metrics.Name] = next
	}
}
