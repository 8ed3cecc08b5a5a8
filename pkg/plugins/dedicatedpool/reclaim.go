package dedicatedpool

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/pools"
)

const (
	waitingForBorrowers = "reclaiming room in the pod's dedicated pool"
	reasonReclaimFailed = "the borrowers in the pod's dedicated pool could not be evicted"

	// After maxFailures refused evictions a member spills or waits, until failureLife has passed.
	maxFailures = 3
	failureLife = time.Minute
)

// mayReclaim is false in a pod group's cycle, which runs no PostFilter for its pods.
func (pl *dedicatedPool) mayReclaim(cycleState fwk.CycleState, pod *v1.Pod, membership *pools.Membership) bool {
	return pl.runsPostFilter && !cycleState.IsPodGroupSchedulingCycle() && !neverPreempts(pod) && membership.Reclaims()
}

// PostFilter starts to evict the borrowers in a member's way. With kube-scheduler's own search, this is also where they are chosen.
func (pl *dedicatedPool) PostFilter(ctx context.Context, cycleState fwk.CycleState, _ *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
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
	if victims := s.staying(plan.Victims); len(victims) > 0 && !pl.rounds.has(s.pod) {
		if err := pl.askExtenders(s.pod, plan); err != nil {
			s.noteFailure(victims, err)
			// This status keeps stock preemption from running before the other tiers have been tried.
			return framework.NewPostFilterResultWithNominatedNode(""), fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonReclaimFailed)
		}
		s.startRound(plan, victims)
	}
	// A borrower that overstays raises no event.
	due := time.Now().Add(overdueAfter)
	for _, victim := range plan.Victims {
		if at, terminating := overdueAt(pl.latest(victim)); terminating && at.Before(due) {
			due = at
		}
	}
	s.retryAt(due, "a borrower may be overdue")
	return framework.NewPostFilterResultWithNominatedNode(plan.Node), fwk.NewStatus(fwk.Success, waitingForBorrowers)
}

// noteFailure has the member try other victims, or spill if it has failed too often.
func (s *state) noteFailure(culprits []*v1.Pod, err error) {
	pl := s.plugin
	for _, victim := range culprits {
		pl.failures.Set(victim.UID, maxFailures, failureLife)
	}
	pl.failures.Set(s.pod.UID, pl.failuresOf(s.pod)+1, failureLife)
	// The cause may name another tenant's pod or budget, so it goes to the log alone.
	klog.Background().Error(err, "Could not evict borrowers", "member", klog.KObj(s.pod), "borrowers", klog.KObjSlice(culprits))
	pl.handle.EventRecorder().Eventf(s.pod, nil, v1.EventTypeWarning, "ReclaimFailed", "Preempting", "Borrowers could not be evicted for the pod; the scheduler's log says why")
	// Other members may have counted on the same borrowers leaving.
	pl.requeuer.WakeRefused("borrowers could not be evicted", nil)
	s.retryAt(time.Now().Add(failureLife), "its borrowers may be evicted again")
}

// failuresOf counts the recent evictions that failed for a member. A borrower at maxFailures is left alone.
func (pl *dedicatedPool) failuresOf(pod *v1.Pod) int {
	stored, _ := pl.failures.Get(pod.UID)
	count, _ := stored.(int)
	return count
}

// retryAt wakes the member then, in place of any earlier call's time.
func (s *state) retryAt(at time.Time, cause string) {
	if earlier, set := s.plugin.timers.Get(s.pod); set {
		earlier.Stop()
	}
	uid, requeuer := s.pod.UID, s.plugin.requeuer
	s.plugin.timers.Set(s.pod, time.AfterFunc(time.Until(at), func() {
		requeuer.WakeWaiting(cause, func(pod *v1.Pod) bool { return pod.UID == uid })
	}))
}

// decline leaves the pod to stock preemption. Without that, nothing else would end a nomination that has lapsed.
func (pl *dedicatedPool) decline() (*fwk.PostFilterResult, *fwk.Status) {
	if pl.onlyPreemptor {
		return framework.NewPostFilterResultWithNominatedNode(""), fwk.NewStatus(fwk.Unschedulable)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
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

// setUpReclaim gives the plugin an instance of stock preemption, whose dry run finds the victims.
func (pl *dedicatedPool) setUpReclaim(ctx context.Context) (err error) {
	pl.team = plugin.Shared(pl.handle, func() team {
		return team{map[string]*dedicatedPool{}, utilcache.NewExpiring(), &rounds{ctx: ctx, budgets: semaphore.NewWeighted(1)}}
	})
	pl.timers = plugin.NewPodMap[*time.Timer](pl.handle)
	pl.peers[pl.handle.ProfileName()] = pl
	pl.joinProfile = sync.OnceFunc(func() {
		profile := pl.handle.(framework.Framework) // That is the only kind of handle.
		postFilters := profile.ListPlugins().PostFilter.Enabled
		pl.runsPostFilter, pl.onlyPreemptor = plugin.IndexOf(postFilters, Name) >= 0, plugin.IndexOf(postFilters, defaultpreemption.Name) < 0
		pl.guardPreemption(profile)
	})
	// The numbers are kube-scheduler's defaults.
	args := &config.DefaultPreemptionArgs{MinCandidateNodesPercentage: 10, MinCandidateNodesAbsolute: 100}
	pl.preemption, err = defaultpreemption.New(ctx, args, pl.handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	return err
}

// team is what the plugin's instances in one scheduler share. A member may reclaim from the pods of any of their profiles.
type team struct {
	// peers holds the instances by profile.
	peers map[string]*dedicatedPool
	// failures holds the counts of failuresOf, by UID.
	failures *utilcache.Expiring
	rounds   *rounds
}

func neverPreempts(pod *v1.Pod) bool {
	return ptr.Deref(pod.Spec.PreemptionPolicy, "") == v1.PreemptNever
}

// guardPreemption has stock preemption spare the members of a pool that the preemptor is an outsider to.
func (pl *dedicatedPool) guardPreemption(profile framework.Framework) {
	stock, preempts := plugin.Named[*defaultpreemption.DefaultPreemption](profile, defaultpreemption.Name)
	if !preempts {
		return
	}
	stock.IsEligiblePod = func(info fwk.NodeInfo, victim preemption.Victim, preemptor *v1.Pod) bool {
		// A pod group's members may be on several nodes, and each node is asked about in turn.
		return !slices.ContainsFunc(podsOf(victim), func(pod *v1.Pod) bool {
			return pod.Spec.NodeName == info.Node().Name && !pl.mayPreempt(preemptor, pod, info.Node())
		})
	}
}

// mayPreempt reports whether preemptor may evict victim from the node.
func (pl *dedicatedPool) mayPreempt(preemptor, victim *v1.Pod, node *v1.Node) bool {
	if pl.daemonPods.Exempt(preemptor) {
		return true
	}
	set, err := pl.poolsFor(preemptor)
	if err != nil {
		return false
	}
	nodePools := poolIndex{pl, set}.nodePools(node)
	if nodePools.Key() == "" {
		return true
	}
	evictor, evictorErr := pl.membership(set, preemptor)
	resident, err := pl.membership(set, victim)
	return evictorErr == nil && err == nil && evictor.MayEvict(resident, nodePools)
}
