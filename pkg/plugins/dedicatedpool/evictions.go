package dedicatedpool

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

const (
	// roundsAnnotation counts how often a member has evicted borrowers. It is on the pod so that a restart keeps it.
	roundsAnnotation = "berth.dev/reclaims"
	// maxRounds allows for the room being taken once, as by a member of higher priority.
	maxRounds = 2

	// overdueAfter is how long a borrower may overstay its grace period.
	overdueAfter = time.Minute
	// evictionTimeout bounds one round of evictions.
	evictionTimeout = 10 * time.Second
	watchTimeout    = time.Second
)

// roundsOf returns how often the member has evicted. It asks the informer, whose copy is newer than the queue's.
func (pl *dedicatedPool) roundsOf(member *v1.Pod) int {
	rounds, _ := strconv.Atoi(pl.latest(member).Annotations[roundsAnnotation]) // What is no number counts as none.
	return max(rounds, 0)
}

// latest returns the informer's copy of a pod, or the pod itself if there is none.
func (pl *dedicatedPool) latest(pod *v1.Pod) *v1.Pod {
	if stored, err := pl.pods.Pods(pod.Namespace).Get(pod.Name); err == nil && stored.UID == pod.UID {
		return stored
	}
	return pod
}

// isLeaving reports whether a resident will go with no further eviction. The snapshot may not show that yet.
func (pl *dedicatedPool) isLeaving(pod *v1.Pod) bool {
	return pl.rounds.has(pod) || pl.isEvicted(pod)
}

func (pl *dedicatedPool) isEvicted(pod *v1.Pod) bool {
	stored, err := pl.pods.Pods(pod.Namespace).Get(pod.Name)
	return err != nil || stored.UID != pod.UID || stored.DeletionTimestamp != nil
}

// overdueAt returns when a member stops waiting for a terminating pod. A deletionTimestamp is the end of the grace period.
func overdueAt(pod *v1.Pod) (at time.Time, terminating bool) {
	if pod.DeletionTimestamp == nil {
		return at, false
	}
	return pod.DeletionTimestamp.Add(overdueAfter), true
}

func (pl *dedicatedPool) budgetsOf(namespace string) []*policyv1.PodDisruptionBudget {
	budgets, _ := pl.budgets.PodDisruptionBudgets(namespace).List(labels.Everything()) // A lister's List can't fail.
	return budgets
}

// rounds is the rounds of evictions that are under way. They run beside the scheduling loop, since a webhook can make each take seconds.
type rounds struct {
	// ctx is the scheduler's, since a cycle's ends with it.
	ctx context.Context
	// pods holds the UIDs of their members and victims.
	pods sync.Map
	// budgets lets one round at a time spend from disruption budgets, so that its dry runs still hold when it evicts.
	budgets *semaphore.Weighted
}

func (r *rounds) has(pod *v1.Pod) bool {
	_, has := r.pods.Load(pod.UID)
	return has
}

// startRound evicts the victims in the background. Meanwhile they count as leaving.
func (s *state) startRound(plan *plugin.Reclaim, victims []*v1.Pod) {
	pl, pods, lenders := s.plugin, append([]*v1.Pod{s.pod}, victims...), map[*v1.Pod]string{}
	for _, pod := range pods {
		pl.rounds.pods.Store(pod.UID, nil)
		lenders[pod] = s.lenderName(pod, plan)
	}
	go func() {
		ctx, cancel := context.WithTimeout(pl.rounds.ctx, evictionTimeout)
		defer cancel()
		if culprits, err := s.evict(ctx, plan.Node, victims, lenders); err != nil {
			s.noteFailure(culprits, err)
		}
		for _, pod := range pods {
			pl.rounds.pods.Delete(pod.UID)
		}
	}()
}

// evict makes one round of evictions for the member. Its error comes with the victims to blame, which may be none.
func (s *state) evict(ctx context.Context, node string, victims []*v1.Pod, lenders map[*v1.Pod]string) ([]*v1.Pod, error) {
	pl := s.plugin
	if slices.ContainsFunc(victims, func(victim *v1.Pod) bool {
		return rules.JudgeEviction(victim, pl.budgetsOf(victim.Namespace)).Spent != nil
	}) {
		if err := pl.rounds.budgets.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer pl.rounds.budgets.Release(1)
		if len(s.spend(map[types.NamespacedName]*policyv1.PodDisruptionBudget{}, victims)) > 0 {
			pl.requeuer.WakeRefused("an earlier round has spent a budget that the plan counted on", nil)
			return nil, nil
		}
	}
	// No one is evicted unless all can be.
	for _, victim := range victims {
		if err := pl.requestEviction(ctx, victim, true); err != nil {
			return []*v1.Pod{victim}, err
		}
	}
	if pl.latest(s.pod).Spec.NodeName != "" {
		return nil, nil // It has found other room meanwhile.
	}
	rounds := pl.roundsOf(s.pod) + 1
	if err := pl.recordRounds(ctx, s.pod, rounds); err != nil {
		return nil, err
	}
	// The round lasts until the informers show it, so that the next plan sees what this one has spent.
	shown := []func() bool{func() bool { return pl.roundsOf(s.pod) >= rounds }}
	defer func() {
		_ = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, watchTimeout, true, func(context.Context) (bool, error) {
			return !slices.ContainsFunc(shown, func(shown func() bool) bool { return !shown() }), nil
		}) // The server stays the judge of a plan that rests on an older view.
	}()
	for _, victim := range victims {
		if pl.cancelBinding(victim) {
			continue
		}
		spent := rules.JudgeEviction(victim, pl.budgetsOf(victim.Namespace)).Spent
		if err := pl.requestEviction(ctx, victim, false); err != nil {
			return []*v1.Pod{victim}, err
		}
		shown = append(shown, func() bool { return pl.isEvicted(victim) && (spent == nil || pl.hasMovedOn(spent)) })
		reclaimedPods().WithLabelValues(pl.handle.ProfileName(), lenders[victim]).Inc()
		pl.handle.EventRecorder().Eventf(victim, nil, v1.EventTypeNormal, "Reclaimed", "Preempting",
			"Evicted because it was borrowing from dedicated pool %s, and a member of the pool needs the room on %s", lenders[victim], node)
	}
	return nil, nil
}

func (pl *dedicatedPool) hasMovedOn(budget *policyv1.PodDisruptionBudget) bool {
	stored, err := pl.budgets.PodDisruptionBudgets(budget.Namespace).Get(budget.Name)
	return err != nil || stored.ResourceVersion != budget.ResourceVersion
}

// requestEviction takes a pod that has gone, or has been replaced by one of its name, as evicted.
func (pl *dedicatedPool) requestEviction(ctx context.Context, pod *v1.Pod, dryRun bool) error {
	err := kube.Evict(ctx, pl.handle.ClientSet(), pod, dryRun)
	if err == nil || ((apierrors.IsNotFound(err) || apierrors.IsConflict(err)) && pl.isEvicted(pod)) {
		return nil
	}
	return err
}

// cancelBinding sends a victim that is not yet bound back to the queue, and reports whether it did.
func (pl *dedicatedPool) cancelBinding(victim *v1.Pod) bool {
	if waiting := pl.handle.GetWaitingPod(victim.UID); waiting != nil {
		return waiting.Preempt(Name, "reclaimed")
	}
	binding := pl.handle.GetPodInPreBind(victim.UID)
	return binding != nil && binding.CancelPod("reclaimed")
}

func (pl *dedicatedPool) recordRounds(ctx context.Context, member *v1.Pod, rounds int) error {
	patch, err := json.Marshal(corev1ac.Pod(member.Name, member.Namespace).WithUID(member.UID).
		WithAnnotations(map[string]string{roundsAnnotation: strconv.Itoa(rounds)}))
	if err == nil {
		_, err = pl.handle.ClientSet().CoreV1().Pods(member.Namespace).Patch(ctx, member.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// askExtenders lets them veto the plan. One that wants other victims vetoes it too, since those may be no borrowers.
func (pl *dedicatedPool) askExtenders(member *v1.Pod, plan *plugin.Reclaim) error {
	for _, extender := range pl.handle.Extenders() {
		if !extender.SupportsPreemption() || !extender.IsInterested(member) {
			continue
		}
		kept, err := extender.ProcessPreemption(member, map[string]*extenderv1.Victims{plan.Node: {Pods: plan.Victims}}, pl.handle.SnapshotSharedLister().NodeInfos())
		switch theirs := kept[plan.Node]; {
		case err != nil && extender.IsIgnorable():
		case err != nil:
			return err
		case theirs == nil || !sets.New(kube.FullNames(theirs.Pods)...).Equal(sets.New(kube.FullNames(plan.Victims)...)):
			return fmt.Errorf("extender %s does not agree", extender.Name())
		}
	}
	return nil
}
