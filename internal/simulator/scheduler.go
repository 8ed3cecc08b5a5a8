// Package simulator runs the real scheduler, stock and Berth, on a cluster that is held in memory.
package simulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	baseversion "k8s.io/component-base/version"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/scheduler/search"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Scheduler answers questions about one State. It is not safe for concurrent use.
type Scheduler struct {
	// State is the cluster as it stands. The scheduler follows each change to it.
	State *cluster.State
	*workload.Creator
	// Pools is the compiled DedicatedPool objects.
	Pools *pools.Set
	// ControlPlane is how Berth's config marks control-plane nodes.
	ControlPlane rules.ControlPlane
	// Config is Berth's.
	Config *config.KubeSchedulerConfiguration
	// Berth is the profile named berth, or else the config's first. Stock is kube-scheduler's default.
	Berth, Stock *Profile
	// AssumesGuards is set where the answers are as if every control-plane node had its guard.
	AssumesGuards bool
	// StockStopped says why kube-scheduler does not seem to run, or is empty.
	StockStopped string

	ctx       context.Context
	profiles  map[string]*Profile
	informers map[reflect.Type]*feed.Informer
	cache     cache.Cache
	snapshot  *cache.Snapshot
	search    *search.Search

	assumeRunning bool
	// budgets is nil until it is first needed.
	budgets *budgetIndex
	waiting sets.Set[*v1.Pod]
	// lowestPriority is no more than that of any pod.
	lowestPriority int32
}

// New builds a scheduler that takes over the state, and works until ctx ends.
func New(ctx context.Context, state *cluster.State) (*Scheduler, error) {
	if err := emulate(state); err != nil {
		return nil, err
	}
	berth, err := state.Berth.SchedulerConfig()
	if err != nil {
		return nil, err
	}
	both, err := withStock(berth, state)
	if err != nil {
		return nil, err
	}
	assumesGuards := !state.ShowsGuards(berth.LeaderElection)
	if assumesGuards {
		both = schedconfig.AssumeGuards(both)
	}
	client, err := kubernetes.NewForConfig(&rest.Config{Host: "offline.invalid", Transport: unplugged{}})
	if err != nil {
		return nil, err
	}

	s := &Scheduler{
		State: state, Creator: workload.NewCreator(state), Pools: state.Pools(), ControlPlane: rules.DefaultControlPlane(), Config: berth, AssumesGuards: assumesGuards, ctx: ctx,
		profiles: map[string]*Profile{}, informers: map[reflect.Type]*feed.Informer{}, snapshot: cache.NewEmptySnapshot(),
		waiting: sets.New[*v1.Pod](), lowestPriority: math.MaxInt32,
	}
	// The scheduler and its plugins find these informers in place of their own. Their handlers have run by the next question.
	factory := informers.NewSharedInformerFactory(client, 0)
	for _, kind := range cluster.Kinds {
		s.informers[reflect.TypeOf(kind.Example)] = feed.Register(factory, kind.Example, nil)
	}
	mute := func(string) events.EventRecorderLogger { return &events.FakeRecorder{} }
	sched, err := scheduler.New(ctx, client, factory, nil, mute,
		append(engine.Assemble(both).Options(), scheduler.WithNodeInfoSnapshot(s.snapshot))...)
	if err != nil {
		return nil, fmt.Errorf("building the scheduler from %s: %w", state.Berth.ConfigSource, err)
	}
	if err := checkFilled(factory); err != nil {
		return nil, err
	}
	s.cache, s.search = sched.Cache, search.New(ctx, s.snapshot, both)

	for i, configured := range both.Profiles {
		stock := i == len(berth.Profiles)
		profile := newProfile(sched.Profiles[configured.SchedulerName])
		profile.framework.SetPodNominator(nominations{sched.SchedulingQueue, s, stock})
		switch {
		case stock:
			profile.Name, s.Stock = v1.DefaultSchedulerName, profile
			continue
		case i == 0, profile.Name == schedconfig.SchedulerName:
			s.Berth = profile
		}
		s.profiles[profile.Name] = profile
	}
	for _, reader := range plugin.All[plugin.ClusterReader](s.Berth.framework) {
		s.ControlPlane = ptr.Deref(reader.ReadCluster(ctx).ControlPlane, s.ControlPlane)
	}
	for _, kind := range cluster.Kinds {
		for _, object := range state.OfKind(kind) {
			s.inform(nil, object)
		}
	}
	state.Watch(s.observe)
	s.StockStopped = s.findStockStopped()
	return s, nil
}

// unplugged is the transport of the scheduler's client. Whatever a plugin tries, nothing leaves the process.
type unplugged struct{}

func (unplugged) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the offline scheduler has no API server")
}

// checkFilled fails if a plugin has asked for an informer that is not fed, which would look empty to it.
func checkFilled(factory informers.SharedInformerFactory) error {
	// The factory reports only on informers that have started. With their context done, they stop at once.
	stopped, stop := context.WithCancel(context.Background())
	stop()
	factory.StartWithContext(stopped)
	for goType, filled := range factory.WaitForCacheSync(stopped.Done()) {
		if !filled {
			return fmt.Errorf("the scheduler reads %s objects, which kubectl berth does not load: add them to cluster.Kinds, or to the plugin's Inputs", goType.Elem().Name())
		}
	}
	return nil
}

// emulate sets the feature gates to those of an older server, as berth-scheduler does.
func emulate(state *cluster.State) error {
	newest := utilversion.MustParse(baseversion.DefaultKubeBinaryVersion)
	server, err := utilversion.ParseMajorMinor(state.ServerVersion)
	if err != nil {
		return nil //nolint:nilerr // Files have no version, and get the newest rules.
	}
	if !server.LessThan(newest) {
		server = utilversion.MajorMinor(newest.Major(), newest.Minor()) // The controller outlives an upgrade.
	}
	if oldest := newest.SubtractMinor(3); server.LessThan(oldest) {
		state.Notef("the cluster is Kubernetes %s, which is older than Berth supports, so the rules are those of %s", server, oldest)
		server = oldest
	}
	return utilfeature.DefaultMutableFeatureGate.SetEmulationVersion(server)
}

// withStock adds kube-scheduler's default profile to a config, and silences its extenders.
func withStock(berth *config.KubeSchedulerConfiguration, state *cluster.State) (*config.KubeSchedulerConfiguration, error) {
	stock, err := schedconfig.Stock()
	if err != nil {
		return nil, err
	}
	schedconfig.KeepSpreadCounts(&stock.Profiles[0])
	both := berth.DeepCopy()
	if slices.ContainsFunc(berth.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == v1.DefaultSchedulerName }) {
		stock.Profiles[0].SchedulerName += " (stock)"
	}
	both.Profiles = append(both.Profiles, stock.Profiles[0])
	for i, extender := range both.Extenders {
		// With no verbs an extender is never called, and still takes its resources out of the scheduler's hands.
		both.Extenders[i] = config.Extender{ManagedResources: extender.ManagedResources}
		state.Notef("the config's extenders are not called, so what they would refuse is missing from the answer")
	}
	return both, nil
}

// nominations shows each scheduler only its own nominated pods, as two processes would.
type nominations struct {
	fwk.PodNominator
	scheduler *Scheduler
	stock     bool
}

func (n nominations) NominatedPodsForNode(node string) []fwk.PodInfo {
	return slices.DeleteFunc(n.PodNominator.NominatedPodsForNode(node), func(info fwk.PodInfo) bool {
		return (n.scheduler.ProfileOf(info.GetPod()) == n.scheduler.Stock) != n.stock
	})
}

// Put adds or replaces an object.
func (s *Scheduler) Put(object cluster.Object) { s.State.Put(object) }

// Remove drops an object.
func (s *Scheduler) Remove(object cluster.Object) { s.State.Remove(object) }

// Try starts a run of changes that can be undone together.
func (s *Scheduler) Try() *cluster.Trial { return s.State.Try() }

func (s *Scheduler) observe(before, after cluster.Object) {
	switch object := cmp.Or(after, before).(type) {
	case *v1alpha1.DedicatedPool:
		s.Pools = s.State.Pools()
	case *policyv1.PodDisruptionBudget:
		if old, had := before.(*policyv1.PodDisruptionBudget); !had || after == nil || old.Spec.Selector != object.Spec.Selector {
			s.budgets = nil
		}
	}
	s.inform(before, after)
}

func (s *Scheduler) inform(before, after cluster.Object) {
	some := cmp.Or(after, before)
	informer := s.informers[reflect.TypeOf(some)]
	if _, isPod := some.(*v1.Pod); !isPod {
		informer.Change(before, after)
		return
	}
	s.budgets.follow(before, after)
	if pod, ok := before.(*v1.Pod); ok {
		s.waiting.Delete(pod)
	}
	if pod, ok := after.(*v1.Pod); ok {
		if s.lowestPriority = min(s.lowestPriority, corev1helpers.PodPriority(pod)); workload.Waiting(pod) {
			s.waiting.Insert(pod)
		}
	}
	// The cache allows few changes to a pod, so each is a deletion and an addition. It never sees one that has ended
	// or was refused.
	if pod, ok := before.(*v1.Pod); ok && !podutil.IsPodTerminal(pod) && workload.RefusalOf(pod) == nil {
		informer.Change(pod, nil)
	}
	if pod, ok := after.(*v1.Pod); ok && !podutil.IsPodTerminal(pod) && workload.RefusalOf(pod) == nil {
		if pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == "" {
			// The queue is used only for nominations, and signing a pod for it is the larger part of simulating one.
			_ = informer.GetIndexer().Update(pod) // It fails only on what has no metadata.
			return
		}
		informer.Change(nil, pod)
	}
}

// SampleThinly has few nodes scored in a large cluster, until the current trial is undone. It is for questions that place very
// many pods, and ask only whether they fit.
func (s *Scheduler) SampleThinly() {
	was := s.search.MostScored
	s.search.MostScored = 20
	s.State.OnUndo(func() { s.search.MostScored = was })
}

// Context returns the context that the plugins run in.
func (s *Scheduler) Context() context.Context { return s.ctx }

func (s *Scheduler) refresh() {
	// The cache reports only a snapshot that was out of step, and which it has mended.
	_ = s.cache.UpdateSnapshot(klog.FromContext(s.ctx), s.snapshot)
}

// Node returns a node with its pods, or nil. It holds until the next change.
func (s *Scheduler) Node(name string) fwk.NodeInfo {
	s.refresh()
	info, err := s.snapshot.Get(name)
	if err != nil {
		return nil
	}
	return info
}

// NodeCount returns how many nodes there are.
func (s *Scheduler) NodeCount() int { return s.cache.NodeCount() }

// Nodes returns every node with its pods, in order of name. They hold until the next change.
func (s *Scheduler) Nodes() []fwk.NodeInfo {
	return slices.SortedFunc(slices.Values(s.nodes()), func(a, b fwk.NodeInfo) int { return cmp.Compare(a.Node().Name, b.Node().Name) })
}

func (s *Scheduler) nodes() []fwk.NodeInfo {
	s.refresh()
	infos, _ := s.snapshot.List() // A snapshot's List can't fail.
	return infos
}
