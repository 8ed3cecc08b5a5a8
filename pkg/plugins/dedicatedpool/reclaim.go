package dedicatedpool

import (
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/pools"
)

const waitingForBorrowers = "reclaiming room in the pod's dedicated pool"

// mayReclaim is false in a pod group's cycle, which runs no PostFilter for its pods.
func (pl *dedicatedPool) mayReclaim(cycleState fwk.CycleState, pod *v1.Pod, membership *pools.Membership) bool {
	return pl.runsPostFilter && !cycleState.IsPodGroupSchedulingCycle() && !neverPreempts(pod) && membership.Reclaims()
}

func neverPreempts(pod *v1.Pod) bool {
	return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == v1.PreemptNever
}

// PostFilter evicts the borrowers in a member's way. With kube-scheduler's own search, this is also where they are chosen.
func (pl *dedicatedPool) PostFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if !s.reclaims {
		return pl.decline()
	}
	nodes, err := statuses.NodesForStatusCode(pl.handle.SnapshotSharedLister().NodeInfos(), fwk.Unschedulable)
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	plan := plugin.PlanReclaim(ctx, cycleState, s.planReclaim, nodes)
	if plan.Node == "" {
		return pl.decline()
	}
	if pending := s.choose(plan); len(pending) > 0 {
		if status := pl.preempt(ctx, cycleState, pod, plan); !status.IsSuccess() {
			for _, victim := range pending {
				if apierrors.IsNotFound(status.AsError()) {
					pl.evictions.forget(victim) // The member has been deleted.
				} else {
					pl.evictions.giveUp(victim) // An extender has refused, say. The member finds other victims, or spills.
				}
			}
			s.cycle.Retry("its borrowers could not be evicted")
			return pl.decline()
		}
	}
	return framework.NewPostFilterResultWithNominatedNode(plan.Node), fwk.NewStatus(fwk.Success, waitingForBorrowers)
}

// decline leaves the pod to stock preemption. Without that, nothing else would end a nomination that has lapsed.
func (pl *dedicatedPool) decline() (*fwk.PostFilterResult, *fwk.Status) {
	if pl.onlyPreemptor {
		return framework.NewPostFilterResultWithNominatedNode(""), fwk.NewStatus(fwk.Unschedulable)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// choose records the plan's victims, and returns those whose eviction has yet to start.
func (s *state) choose(plan *plugin.Reclaim) (pending []*v1.Pod) {
	budgets := s.plugin.budgetsNow()
	for _, victim := range plan.Victims {
		chosen := eviction{pod: victim, pool: s.lenderName(victim, plan), budgets: map[types.UID]string{}}
		if victim.DeletionTimestamp == nil {
			for _, covering := range budgets.covering(victim) {
				chosen.budgets[covering.UID] = covering.ResourceVersion
			}
			if !budgets.recent[victim.UID].started {
				pending = append(pending, victim)
			}
		}
		s.plugin.evictions.add(chosen)
	}
	return pending
}

// lenderName names the pool for which a pod is evicted. One that is on another node goes with its pod group.
func (s *state) lenderName(victim *v1.Pod, plan *plugin.Reclaim) string {
	info, err := s.plugin.handle.SnapshotSharedLister().NodeInfos().Get(plan.Node)
	if err != nil {
		return ""
	}
	for _, pod := range append([]*v1.Pod{victim}, plan.Victims...) {
		if pool := s.lender(pod, info.Node()); pool != nil {
			return pool.Name
		}
	}
	return ""
}

// preempt has the framework consult the extenders and start the evictions.
func (pl *dedicatedPool) preempt(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, plan *plugin.Reclaim) *fwk.Status {
	only := framework.NewDefaultNodeToStatus()
	only.Set(plan.Node, fwk.NewStatus(fwk.Unschedulable))
	_, status := preemption.NewEvaluator(Name, pl.handle, planned{pl.preemption, plan.Victims}, pl.preemption.Executor).Preempt(ctx, cycleState, pod, only)
	return status
}

// planned is preemption whose victims have been chosen.
type planned struct {
	preemption.Interface
	victims []*v1.Pod
}

func (planned) PodEligibleToPreemptOthers(context.Context, *v1.Pod, *fwk.Status) (bool, string) {
	return true, ""
}

func (p planned) SelectVictimsOnNode(context.Context, fwk.CycleState, *v1.Pod, fwk.NodeInfo, []*preemption.DomainVictim, []*policyv1.PodDisruptionBudget) ([]*v1.Pod, int, *fwk.Status) {
	return p.victims, 0, nil
}

// setUpReclaim gives the plugin an instance of stock preemption, which evicts each pod once and says why.
func (pl *dedicatedPool) setUpReclaim(ctx context.Context) (err error) {
	shared := plugin.Shared(ctx, pl.handle, func() team {
		return team{map[string]*dedicatedPool{}, &evictions{ctx: ctx, pods: pl.pods, byPod: map[types.UID]eviction{}, reviewed: func() { pl.wakeAfterEviction(ctx) }}}
	})
	pl.peers, pl.evictions = shared.byProfile, shared.evictions
	pl.peers[pl.handle.ProfileName()] = pl
	pl.joinProfile = sync.OnceFunc(func() {
		profile := pl.handle.(framework.Framework) // That is the only kind of handle.
		postFilters := profile.ListPlugins().PostFilter.Enabled
		pl.runsPostFilter, pl.onlyPreemptor = plugin.IndexOf(postFilters, Name) >= 0, plugin.IndexOf(postFilters, defaultpreemption.Name) < 0
		pl.guardPreemption(ctx, profile)
	})
	// The numbers are kube-scheduler's defaults.
	args := &config.DefaultPreemptionArgs{MinCandidateNodesPercentage: 10, MinCandidateNodesAbsolute: 100}
	pl.preemption, err = defaultpreemption.New(ctx, args, pl.handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return err
	}
	evict := pl.preemption.Executor.PreemptPod
	pl.preemption.Executor.PreemptPod = func(ctx context.Context, c preemption.Candidate, member preemption.ExecutorPreemptor, victim *v1.Pod, name string) (bool, error) {
		chosen := pl.evictions.update(victim, func(ev *eviction) { ev.started = true })
		if chosen.started {
			return false, nil
		}
		requeued, err := evict(ctx, c, member, victim, name)
		switch {
		case err != nil:
			// The framework cancels the other evictions when one fails.
			pl.evictions.update(victim, func(ev *eviction) { ev.started, ev.stuck = false, !errors.Is(err, context.Canceled) })
		case requeued:
			// It was not yet bound, and may be placed again under the same UID.
			pl.evictions.forget(victim)
		default:
			pl.announce(victim, chosen.pool, c.Name())
		}
		return requeued, err
	}
	return nil
}

func (pl *dedicatedPool) announce(victim *v1.Pod, pool, node string) {
	reclaimedPods().WithLabelValues(pl.handle.ProfileName(), pool).Inc()
	pl.handle.EventRecorder().Eventf(victim, nil, v1.EventTypeNormal, "Reclaimed", "Preempting",
		"Evicted because it was borrowing from dedicated pool %s, and a member of the pool needs the room on %s", pool, node)
}

// team is the plugin's instances in one scheduler. A member may reclaim from the pods of any of their profiles.
type team struct {
	byProfile map[string]*dedicatedPool
	evictions *evictions
}
