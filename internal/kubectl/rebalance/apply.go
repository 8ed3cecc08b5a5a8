package rebalance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
)

const (
	pollInterval = 500 * time.Millisecond
	// planTTL is how long a plan is followed before the cluster is read again.
	planTTL = 30 * time.Second
)

// Applier carries plans out, one eviction at a time.
type Applier struct {
	Client kubernetes.Interface
	// Read returns the cluster as it is now. The scheduler is not used once ctx ends.
	Read    func(ctx context.Context) (*offline.Scheduler, error)
	Options Options
	// Timeout bounds each wait: for a budget to allow an eviction, and for a replacement to be Ready.
	Timeout  time.Duration
	Progress func(line string)
}

// Result is what a run did. Its Moves are those that were made, with the node that each replacement went to.
type Result struct {
	Plan
	// Stopped says why the run ended early.
	Stopped string `json:"stopped,omitempty"`
}

// stopError ends a run early, and is reported as Result.Stopped instead of as a failure.
type stopError string

func (s stopError) Error() string { return string(s) }

// Apply evicts until a fresh plan is empty. It stops at the first replacement that does not come up, or that is
// no better placed, so it can't loop.
func (a *Applier) Apply(ctx context.Context) (Result, error) {
	result, options := Result{Plan: Plan{Moves: []Move{}}}, a.Options
	for {
		plan, err := a.plan(ctx, options, result.Moves)
		if err == nil {
			result.Spared, result.Waiting = plan.Spared, plan.Waiting
			if len(plan.Moves) == 0 {
				return result, nil
			}
			options.held = sets.New[types.UID]()
			for _, spared := range plan.Spared {
				if spared.budgeted {
					options.held.Insert(spared.pod.UID)
				}
			}
			err = a.follow(ctx, plan.Moves, &result)
		}
		if stopped, ok := errors.AsType[stopError](err); ok {
			result.Stopped = stopped.Error()
			return result, nil
		}
		if err != nil {
			return result, err
		}
	}
}

func (a *Applier) plan(ctx context.Context, options Options, made []Move) (Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := a.Read(ctx)
	if err != nil {
		return Plan{}, err
	}
	if s.State.Hides("pods", "namespaces", "dedicatedpools.berth.dev", "daemonsets.apps", "persistentvolumeclaims", "persistentvolumes") {
		return Plan{}, errors.New("RBAC hides too much of the cluster to evict safely: the notes say what")
	}
	for _, move := range made {
		pod, node := cluster.Get[*v1.Pod](s.State, move.Namespace, move.pod.Name), cluster.Get[*v1.Node](s.State, "", move.To)
		if pod != nil && pod.UID == move.pod.UID && node != nil && s.Ranking(pod).Tier(node) >= move.fromTier {
			return Plan{}, stopError(fmt.Sprintf("%s went to %s, which is no better: the running scheduler disagrees with the config used here", cluster.NameOf(pod), move.To))
		}
	}
	return MakePlan(s, options), nil
}

// follow makes moves for as long as they go as planned.
func (a *Applier) follow(ctx context.Context, moves []Move, result *Result) error {
	started, total := time.Now(), len(result.Moves)+len(moves)
	evicted := sets.New[types.UID]()
	for _, move := range moves {
		// A plan's second move of one pod is of a replacement whose name it could not know.
		if evicted.Has(move.pod.UID) || (len(evicted) > 0 && time.Since(started) > planTTL) {
			return nil
		}
		evicted.Insert(move.pod.UID)
		a.Progress(fmt.Sprintf("[%d/%d] evicting %s from %s (%s)", len(result.Moves)+1, total, cluster.NameOf(move.pod), move.From, move.Why))
		before, err := a.siblings(ctx, move.pod)
		if err != nil {
			return err
		}
		if err := a.evict(ctx, move.pod); apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			a.Progress("      it has gone already")
			return nil
		} else if err != nil {
			return err
		}
		replacement, err := a.awaitReplacement(ctx, move.pod, before)
		planned := move.To
		move.To = ""
		if replacement != nil {
			move.To, move.pod = replacement.Spec.NodeName, replacement
		}
		result.Moves = append(result.Moves, move)
		if err != nil {
			return err
		}
		a.Progress(fmt.Sprintf("      %s is Ready on %s", replacement.Name, move.To))
		if move.To != planned {
			return nil
		}
	}
	return nil
}

func (a *Applier) evict(ctx context.Context, pod *v1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	waiting := false
	err := wait.PollUntilContextTimeout(ctx, 2*pollInterval, a.Timeout, true, func(context.Context) (bool, error) {
		// The request outlives the wait, so that it is known whether the pod was evicted. Retries are off, since the
		// client would sit out the server's Retry-After in silence.
		err := a.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			MaxRetries(0).Body(eviction).Do(ctx).Error()
		if !apierrors.IsTooManyRequests(err) {
			return true, err
		}
		if !waiting {
			waiting = true
			a.Progress("      waiting for its disruption budget")
		}
		return false, nil
	})
	switch {
	case err == nil:
		return nil
	case waiting && wait.Interrupted(err):
		return stopError(fmt.Sprintf("the disruption budget of %s allowed no eviction within %s", cluster.NameOf(pod), a.Timeout))
	default:
		return fmt.Errorf("evicting %s: %w", cluster.NameOf(pod), err)
	}
}

// siblings returns the pods of the same controller.
func (a *Applier) siblings(ctx context.Context, pod *v1.Pod) ([]v1.Pod, error) {
	// Pods of one revision share its hash, which spares the server a list of the whole namespace.
	var options metav1.ListOptions
	for _, key := range []string{appsv1.DefaultDeploymentUniqueLabelKey, appsv1.StatefulSetPodNameLabel} {
		if value, has := pod.Labels[key]; has {
			options.LabelSelector = key + "=" + value
		}
	}
	list, err := a.Client.CoreV1().Pods(pod.Namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("listing the pods of namespace %s: %w", pod.Namespace, err)
	}
	return slices.DeleteFunc(list.Items, func(other v1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(&other)
		return owner == nil || owner.UID != metav1.GetControllerOfNoCopy(pod).UID
	}), nil
}

// awaitReplacement waits for the evicted pod to go, since the next move may need its room, and for a new one to
// be Ready. It returns the new one if it has seen it.
func (a *Applier) awaitReplacement(ctx context.Context, evicted *v1.Pod, before []v1.Pod) (replacement *v1.Pod, err error) {
	has := func(pods []v1.Pod, uid types.UID) bool {
		return slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.UID == uid })
	}
	err = wait.PollUntilContextTimeout(ctx, pollInterval, a.Timeout, false, func(context.Context) (bool, error) {
		now, err := a.siblings(ctx, evicted)
		if i := slices.IndexFunc(now, func(pod v1.Pod) bool { return !has(before, pod.UID) && pod.DeletionTimestamp == nil }); i >= 0 {
			replacement = &now[i]
		}
		return replacement != nil && podutil.IsPodReady(replacement) && !has(now, evicted.UID), err
	})
	if wait.Interrupted(err) {
		err = stopError(fmt.Sprintf("%s was not replaced by a Ready pod within %s", cluster.NameOf(evicted), a.Timeout))
	}
	return replacement, err
}
