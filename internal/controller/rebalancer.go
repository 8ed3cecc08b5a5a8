package controller

import (
	"context"
	"errors"
	"fmt"
	"os"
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

	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	// evictionTimeout is short, because the plan has seen the budget allow the eviction, and other pods are waiting.
	evictionTimeout = 10 * time.Second
	// maxNote is the most that an event's note may hold.
	maxNote = 1024
)

// RebalanceOptions configures the rebalance loop.
type RebalanceOptions struct {
	// Interval is the pause between rounds. Zero turns the loop off.
	Interval time.Duration
	// MinAge is how old a pod must be to be moved.
	MinAge time.Duration
	// DeleteLocalData allows pods to be moved that would lose data by it.
	DeleteLocalData bool
	// TiersOnly leaves crowded replicas and hot workers alone.
	TiersOnly bool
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
	// outOfPlace is set if the round has found any pod that is.
	outOfPlace bool
	// started is the move in the journal, if this process began it.
	started *rebalance.Move
	recent  rebalance.RecentMoves
	// lastStaying and told keep a round from repeating what the last one said.
	lastStaying string
	told        sets.Set[types.UID]
}

// Start implements manager.Runnable.
func (r *rebalancer) Start(ctx context.Context) error {
	logger := klog.FromContext(ctx).WithValues("controller", "rebalance")
	for _, result := range []string{"idle", "planned", "error"} {
		rebalanceRounds.WithLabelValues(result)
	}
	// A counter that starts at zero shows its first increase in a rate.
	for _, cause := range rebalance.Causes {
		for _, result := range []string{"helped", "no-better", "failed"} {
			rebalanceMoves.WithLabelValues(string(cause), "eviction", result)
			rebalanceMoves.WithLabelValues(string(cause), "restart", result)
		}
	}
	wait.UntilWithContext(klog.NewContext(ctx, logger), func(ctx context.Context) {
		r.outOfPlace = false
		switch err := r.round(ctx); {
		case err == nil && r.outOfPlace:
			rebalanceRounds.WithLabelValues("planned").Inc()
		case err == nil:
			rebalanceRounds.WithLabelValues("idle").Inc()
		case ctx.Err() == nil:
			rebalanceRounds.WithLabelValues("error").Inc()
			logger.Error(err, "Could not rebalance; trying again after the interval")
		}
	}, r.Interval)
	return nil
}

// round finishes the journal's move, if it has one, and then moves pods until the plan is empty.
func (r *rebalancer) round(ctx context.Context) error {
	j, err := loadJournal(ctx, r.clientset.CoreV1(), r.namespace)
	if err != nil {
		return err
	}
	defer func() { rebalanceBackoffs.Set(float64(j.backedOff().Len())) }()
	mover := &rebalance.Mover{
		Client: r.clientset, EvictionTimeout: evictionTimeout, Timeout: r.Timeout,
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
	options := rebalance.Options{
		Max: 1, MinAge: r.MinAge, LocalData: r.DeleteLocalData, TiersOnly: r.TiersOnly,
		Unattended: true, BackedOff: j.backedOff().Union(skipped), Recent: r.recent,
	}
	if move := r.overloads.Relieve(s, options); move != nil {
		r.outOfPlace = true
		return move, nil
	}
	plan := rebalance.MakePlan(s, options)
	r.outOfPlace = r.outOfPlace || len(plan.Moves)+len(plan.Spared)+plan.Waiting > 0
	if len(plan.Moves) > 0 {
		return &plan.Moves[0], nil
	}
	r.reportStaying(ctx, plan)
	return nil, nil
}

// reportStaying logs why nothing more moves, and tells the owners of the pods that stay only for their local data.
func (r *rebalancer) reportStaying(ctx context.Context, plan rebalance.Plan) {
	if staying := strings.Join(plan.Staying(), "; "); staying != r.lastStaying {
		r.lastStaying = staying
		klog.FromContext(ctx).Info("Nothing to move", "staying", staying)
	}
	told := sets.New[types.UID]()
	for _, move := range plan.Spared {
		if move.Reason != simulator.LocalData {
			continue
		}
		if told.Insert(move.Pod().UID); !r.told.Has(move.Pod().UID) {
			r.recorder.Eventf(move.Pod(), nil, v1.EventTypeNormal, "NotRebalanced", "Rebalance", "The pod has a better place on %s, but %s", move.To, move.Obstacle)
		}
	}
	r.told = told
}

// read returns the whole cluster. It fails if any part that decides a move is missing.
func (r *rebalancer) read(ctx context.Context) (*simulator.Scheduler, error) {
	state, err := cluster.FromServer(ctx, r.restConfig, r.namespace)
	if err != nil {
		return nil, err
	}
	if err := rebalance.CheckView(state); err != nil {
		return nil, err
	}
	if cached, _ := r.watcher.pools(); len(cached) > 0 && len(cluster.All[*v1alpha1.DedicatedPool](state)) == 0 {
		return nil, errors.New("the API server listed no DedicatedPool, though the controller is watching some")
	}
	state.Berth, err = r.installation(state.Berth)
	if err != nil {
		return nil, err
	}
	return simulator.New(ctx, state)
}

// start writes the move to the journal and begins it.
func (r *rebalancer) start(ctx context.Context, j *journal, mover *rebalance.Mover, move rebalance.Move, skipped sets.Set[types.UID]) error {
	record, err := mover.Prepare(ctx, move)
	if errors.Is(err, rebalance.ErrChanged) {
		skipped.Insert(record.Workload.UID)
		return nil
	} else if err != nil {
		return err
	}
	j.Current, r.started = &record, &move
	if err := j.save(ctx); err != nil {
		return err
	}
	err = mover.Start(ctx, move)
	switch _, stopped := errors.AsType[rebalance.StopError](err); {
	case err == nil:
		r.report(ctx, record, v1.EventTypeNormal, "Rebalancing", "Berth is "+move.Action())
		return nil
	case errors.Is(err, rebalance.ErrChanged):
		skipped.Insert(record.Workload.UID)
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
func (r *rebalancer) finish(ctx context.Context, j *journal, s *simulator.Scheduler, replacement *v1.Pod, moveErr error) error {
	record := *j.Current
	result, eventType, reason := "helped", v1.EventTypeNormal, "Rebalanced"
	note := fmt.Sprintf("Pod %s has left %s", record.Pod.Name, record.From)
	if replacement != nil && replacement.Spec.NodeName != "" {
		note += fmt.Sprintf(", and %s has replaced it on %s", replacement.Name, replacement.Spec.NodeName)
	}
	switch {
	case moveErr != nil:
		result, eventType, reason, note = "failed", v1.EventTypeWarning, "RebalanceFailed", moveErr.Error()
	case !rebalance.Helped(s, record, replacement):
		result, eventType, reason, note = "no-better", v1.EventTypeWarning, "RebalanceFailed", note+", which is no better"
	}
	if moveErr == nil && replacement != nil && r.started != nil {
		r.recent, r.started = r.recent.With(*r.started, replacement), nil
	}
	// A pod that overloaded one node may do the same to the next, so such a move always backs off.
	if result == "helped" && record.Cause != rebalance.Overload && record.Cause != rebalance.Hot {
		delete(j.Backoffs, record.Workload.UID)
	} else {
		note += fmt.Sprintf(". Berth leaves this workload alone for %s", j.backOff(record.Workload, max(r.Interval, r.MinAge, time.Second)))
	}
	j.Current = nil
	if err := j.save(ctx); err != nil {
		return err
	}
	method := "eviction"
	if record.Restart {
		method = "restart"
	}
	rebalanceMoves.WithLabelValues(string(record.Cause), method, result).Inc()
	r.report(ctx, record, eventType, reason, note)
	return nil
}

// report logs a step of a move, and records it as an event on the workload, which outlives the pod.
func (r *rebalancer) report(ctx context.Context, record rebalance.Record, eventType, reason, note string) {
	klog.FromContext(ctx).Info(reason, "kind", record.Workload.Kind, "workload", klog.KRef(record.Workload.Namespace, record.Workload.Name), "note", note)
	r.recorder.Eventf(&record.Workload, &record.Pod, eventType, reason, "Rebalance", "%s", strings.ToValidUTF8(note[:min(len(note), maxNote)], ""))
}
