package controller

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/rebalance"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	// evictionTimeout is short, because the plan has seen the budget allow the eviction, and other pods are waiting.
	evictionTimeout = 10 * time.Second
	// configTTL is how long the scheduler's config is taken to be unchanged while no pod seems out of place.
	configTTL = time.Hour
	// maxNote is the most that an event's note may hold.
	maxNote = 1024
)

// RebalanceOptions configures the rebalance loop.
type RebalanceOptions struct {
	// Interval is the pause between rounds. Zero turns the loop off.
	Interval time.Duration
	// MinAge is how old a pod must be to be moved.
	MinAge time.Duration
	// Timeout bounds the wait for a replacement.
	Timeout time.Duration
	// SchedulerConfig is the path of the scheduler's config. Without one, it is found as kubectl berth finds it.
	SchedulerConfig string
}

func (o RebalanceOptions) validate() error {
	switch {
	case o.Interval < 0:
		return errors.New("--rebalance-interval must not be negative")
	case o.MinAge < 0:
		return errors.New("--rebalance-min-age must not be negative")
	case o.Timeout <= 0:
		return errors.New("--rebalance-timeout must be more than zero")
	case o.SchedulerConfig == "":
		return nil
	}
	installation, err := o.installation(cluster.Installation{})
	if err == nil {
		_, err = installation.SchedulerConfig()
	}
	return err
}

// installation returns how the scheduler is set up, given what the cluster shows.
func (o RebalanceOptions) installation(found cluster.Installation) (cluster.Installation, error) {
	if o.SchedulerConfig == "" {
		if found.Deployment != nil && found.Config == "" {
			return found, fmt.Errorf("the config of Deployment %s could not be read: pass it with --scheduler-config", cluster.NameOf(found.Deployment))
		}
		return found, nil
	}
	config, err := os.ReadFile(o.SchedulerConfig)
	if err != nil {
		return found, fmt.Errorf("--scheduler-config: %w", err)
	}
	if len(config) == 0 {
		return found, fmt.Errorf("--scheduler-config: %s is empty", o.SchedulerConfig)
	}
	found.Config, found.ConfigSource = string(config), o.SchedulerConfig
	return found, nil
}

// rebalancer carries out kubectl berth rebalance's plan unattended.
type rebalancer struct {
	RebalanceOptions
	watcher    *watcher
	restConfig *rest.Config
	clientset  kubernetes.Interface
	recorder   events.EventRecorder
	namespace  string

	overloads rebalance.Overloads
	// These are from the last time that the whole cluster was read.
	readAt         time.Time
	schedulerNames sets.Set[string]
	controlPlane   rules.ControlPlane
	// settled is set if the last round ended with no error, and so with no move under way.
	settled bool
}

// Start implements manager.Runnable.
func (r *rebalancer) Start(ctx context.Context) error {
	logger := klog.FromContext(ctx).WithValues("controller", "rebalance")
	for _, result := range []string{"idle", "planned", "error"} {
		rebalanceRounds.WithLabelValues(result)
	}
	// A counter that starts at zero shows its first increase in a rate.
	for _, cause := range []rebalance.Cause{rebalance.OnControlPlane, rebalance.Spilled, rebalance.Outsider, rebalance.Overload} {
		for _, result := range []string{"helped", "no-better", "failed"} {
			rebalanceMoves.WithLabelValues(string(cause), "eviction", result)
			rebalanceMoves.WithLabelValues(string(cause), "restart", result)
		}
	}
	wait.UntilWithContext(klog.NewContext(ctx, logger), func(ctx context.Context) {
		if r.settled && time.Since(r.readAt) < configTTL && r.allInPlace(ctx) {
			rebalanceRounds.WithLabelValues("idle").Inc()
			r.overloads = rebalance.Overloads{}
			return
		}
		err := r.round(ctx)
		r.settled = err == nil
		if err == nil {
			rebalanceRounds.WithLabelValues("planned").Inc()
		} else if ctx.Err() == nil {
			rebalanceRounds.WithLabelValues("error").Inc()
			logger.Error(err, "Could not rebalance; trying again after the interval")
		}
	}, r.Interval)
	return nil
}

// allInPlace reports whether the cache shows that no pod of Berth's could have a better place. It makes no request.
func (r *rebalancer) allInPlace(ctx context.Context) bool {
	v := r.watcher.current.Load()
	if !v.synced(nodeKind) || !v.synced(podKind) || !v.synced(namespaceKind) {
		return false
	}
	set, known, _ := v.pools(ctx)
	nodes, nodeErr := list[*v1.Node](ctx, v, nodeKind)
	pods, podErr := list[*v1.Pod](ctx, v, podKind)
	namespaces, namespaceErr := list[*v1.Namespace](ctx, v, namespaceKind)
	if !known || errors.Join(nodeErr, podErr, namespaceErr) != nil {
		return false
	}
	var compiled []*pools.Pool
	for _, pool := range set.all {
		compiled = append(compiled, pool.Pool)
	}
	all, nodePools, controlPlane := pools.NewSet(compiled...), map[string]pools.NodePools{}, sets.New[string]()
	for _, node := range nodes {
		nodePools[node.Name] = all.PoolsOf(node)
		if r.controlPlane.Has(node) {
			controlPlane.Insert(node.Name)
		}
	}
	namespaceLabels := map[string]map[string]string{}
	for _, namespace := range namespaces {
		namespaceLabels[namespace.Name] = namespace.Labels
	}
	return !slices.ContainsFunc(pods, func(pod *v1.Pod) bool {
		node := pod.Spec.NodeName
		return r.schedulerNames.Has(pod.Spec.SchedulerName) &&
			rebalance.MayBeMisplaced(all.MembershipOf(pod, namespaceLabels[pod.Namespace]), nodePools[node], controlPlane.Has(node))
	})
}

// round finishes the journal's move, if it has one, and then moves pods until the plan is empty.
func (r *rebalancer) round(ctx context.Context) error {
	j, err := loadJournal(ctx, r.clientset.CoreV1(), r.namespace)
	if err != nil {
		return err
	}
	defer func() { rebalanceBackoffs.Set(float64(j.backedOff().Len())) }()
	mover := &rebalance.Mover{
		Client: r.clientset, EvictionTimeout: evictionTimeout, Timeout: r.Timeout, Unattended: true,
		Progress: func(line string) { klog.FromContext(ctx).V(2).Info(strings.TrimSpace(line)) },
	}
	// skipped holds the workloads that have changed or refused in this round. The next round tries them again.
	skipped := sets.New[types.UID]()
	for {
		move, err := r.finishAndPlan(ctx, j, mover, skipped)
		if move == nil {
			return err
		}
		if err := r.start(ctx, j, mover, *move, skipped); err != nil {
			return err
		}
	}
}

// finishAndPlan waits for the current move, records how it went, and returns the next one or nil.
func (r *rebalancer) finishAndPlan(ctx context.Context, j *journal, mover *rebalance.Mover, skipped sets.Set[types.UID]) (*rebalance.Move, error) {
	var replacement *v1.Pod
	var moveErr error
	if j.Current != nil {
		replacement, moveErr = mover.Await(ctx, *j.Current)
		if _, stopped := errors.AsType[rebalance.StopError](moveErr); moveErr != nil && !stopped && !errors.Is(moveErr, rebalance.ErrChanged) {
			return nil, moveErr
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	if j.Current != nil {
		if errors.Is(moveErr, rebalance.ErrChanged) {
			skipped.Insert(j.Current.Workload.UID)
			j.Current = nil
			err = j.save(ctx)
		} else {
			err = r.finish(ctx, j, s, replacement, moveErr)
		}
		if err != nil {
			return nil, err
		}
	}
	options := rebalance.Options{Max: 1, MinAge: r.MinAge, Unattended: true, BackedOff: j.backedOff().Union(skipped)}
	if move := r.overloads.Relieve(s, options); move != nil {
		return move, nil
	}
	if moves := rebalance.MakePlan(s, options).Moves; len(moves) > 0 {
		return &moves[0], nil
	}
	return nil, nil
}

// read returns the whole cluster. It fails if any part that decides a move is missing.
func (r *rebalancer) read(ctx context.Context) (*offline.Scheduler, error) {
	state, err := cluster.FromServer(ctx, r.restConfig, r.namespace)
	if err != nil {
		return nil, err
	}
	for _, gap := range state.Gaps {
		if !strings.HasSuffix(gap.Resource, ".metrics.k8s.io") {
			return nil, errors.New("part of the cluster could not be read: " + gap.Text)
		}
	}
	if cached, _, _ := r.watcher.current.Load().pools(ctx); len(cached.all) > 0 && len(cluster.All[*v1alpha1.DedicatedPool](state)) == 0 {
		return nil, errors.New("the API server listed no DedicatedPool, though the controller is watching some")
	}
	state.Berth, err = r.installation(state.Berth)
	if err != nil {
		return nil, err
	}
	s, err := offline.New(ctx, state)
	if err != nil {
		return nil, err
	}
	r.readAt, r.controlPlane, r.schedulerNames = time.Now(), s.ControlPlane, sets.New[string]()
	for _, profile := range s.Config.Profiles {
		r.schedulerNames.Insert(profile.SchedulerName)
	}
	return s, nil
}

// start writes the move to the journal and begins it.
func (r *rebalancer) start(ctx context.Context, j *journal, mover *rebalance.Mover, move rebalance.Move, skipped sets.Set[types.UID]) error {
	attempt, err := mover.Prepare(ctx, move)
	if errors.Is(err, rebalance.ErrChanged) {
		skipped.Insert(attempt.Workload.UID)
		return nil
	} else if err != nil {
		return err
	}
	j.Current = &attempt
	if err := j.save(ctx); err != nil {
		return err
	}
	err = mover.Start(ctx, move)
	switch _, stopped := errors.AsType[rebalance.StopError](err); {
	case err == nil:
		r.report(ctx, attempt, v1.EventTypeNormal, "Rebalancing", "Berth is "+move.Action())
		return nil
	case errors.Is(err, rebalance.ErrChanged):
		skipped.Insert(attempt.Workload.UID)
		j.Current = nil
		return j.save(ctx)
	case stopped, rebalance.Refused(err):
		return r.finish(ctx, j, nil, nil, err)
	default:
		// The request may have gone through, so the move stays in the journal until Await can tell.
		klog.FromContext(ctx).Error(err, "A move got no clear answer")
		return nil
	}
}

// finish takes the current move out of the journal, and reports it. s and replacement matter only if moveErr is nil.
func (r *rebalancer) finish(ctx context.Context, j *journal, s *offline.Scheduler, replacement *v1.Pod, moveErr error) error {
	attempt := *j.Current
	result, eventType, reason := "helped", v1.EventTypeNormal, "Rebalanced"
	note := fmt.Sprintf("Pod %s has left %s", attempt.Pod.Name, attempt.From)
	if replacement != nil && replacement.Spec.NodeName != "" {
		note += fmt.Sprintf(", and %s has replaced it on %s", replacement.Name, replacement.Spec.NodeName)
	}
	switch {
	case moveErr != nil:
		result, eventType, reason, note = "failed", v1.EventTypeWarning, "RebalanceFailed", moveErr.Error()
	case !rebalance.Helped(s, attempt, replacement):
		result, eventType, reason, note = "no-better", v1.EventTypeWarning, "RebalanceFailed", note+", which is no better"
	}
	// A pod that overloaded one control-plane node may do the same to the next, so such a move always backs off.
	if result == "helped" && attempt.Cause != rebalance.Overload {
		delete(j.Backoffs, attempt.Workload.UID)
	} else {
		note += fmt.Sprintf(". Berth leaves this workload alone for %s", j.backOff(attempt.Workload, max(r.Interval, r.MinAge, time.Second)))
	}
	j.Current = nil
	if err := j.save(ctx); err != nil {
		return err
	}
	method := "eviction"
	if attempt.Restart {
		method = "restart"
	}
	rebalanceMoves.WithLabelValues(string(attempt.Cause), method, result).Inc()
	r.report(ctx, attempt, eventType, reason, note)
	return nil
}

// report logs a step of a move, and records it as an event on the workload, which outlives the pod.
func (r *rebalancer) report(ctx context.Context, attempt rebalance.Attempt, eventType, reason, note string) {
	klog.FromContext(ctx).Info(reason, "kind", attempt.Workload.Kind, "workload", klog.KRef(attempt.Workload.Namespace, attempt.Workload.Name), "note", note)
	r.recorder.Eventf(&attempt.Workload, &attempt.Pod, eventType, reason, "Rebalance", "%s", strings.ToValidUTF8(note[:min(len(note), maxNote)], ""))
}
