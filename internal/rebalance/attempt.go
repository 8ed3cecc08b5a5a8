package rebalance

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// attempt makes a move in memory, and reports whether it could. If not, nothing has changed: To is then the better place that the
// pod would have had, if any, and Obstacle says what is in the way.
//
// A workload's only replica gets a rolling restart where that keeps it up, and is evicted only if the restart would not work.
func (p *planner) attempt(move *Move) bool {
	move.others = p.OtherReplicas(move.pod)
	deployment := p.RestartFor(move.pod)
	if deployment == nil || move.others.Wanted > 0 {
		return p.play(move)
	}
	evicted := *move
	move.Restart = deployment.Name
	move.warn(fmt.Sprintf("it is the only replica of %s, so a rolling restart moves it", cluster.Ref(deployment)))
	if p.play(move) {
		return true
	}
	if !p.Downtime || !p.play(&evicted) {
		return false
	}
	*move = evicted
	return true
}

func methodOf(move *Move) simulator.Method {
	if move.Restart != "" {
		return simulator.Restart
	}
	return simulator.Evict
}

// play is attempt by the method that the move names.
func (p *planner) play(move *Move) bool {
	p.judge(move)
	next := p.NextPod(move.pod)
	if move.block(NotOptedIn, p.Unserved(next)); move.cause.changesTier() && !p.IsBerth(next.Spec.SchedulerName) {
		// kube-scheduler knows no tiers. By hand it is trusted where it would choose a better one anyway.
		if trusted := *move; !p.Unattended && p.commit(&trusted, next) {
			*move = trusted
			return true
		}
		if rules.IsCritical(move.pod) {
			move.block(simulator.Critical, "it is system-critical")
		}
		move.block(NotOptedIn, fmt.Sprintf("%s could put it back: set schedulerName: %s in its template", next.Spec.SchedulerName, p.Berth.Name))
		next = p.nextFor(*move)
	}
	return p.commit(move, next)
}

// nextFor returns the pod's replacement. For a move to a better tier, that is as if Berth scheduled it.
func (p *planner) nextFor(move Move) *v1.Pod {
	next := p.NextPod(move.pod)
	if move.cause.changesTier() && !p.IsBerth(next.Spec.SchedulerName) {
		next.Spec.SchedulerName = p.Berth.Name
	}
	return next
}

// commit replaces the pod, and keeps the change only if it has a better place and nothing is in the way.
func (p *planner) commit(move *Move, next *v1.Pod) bool {
	trial := p.Try()
	defer trial.Undo()
	victims := p.replace(move, next)
	for _, victim := range victims {
		move.Reclaims = append(move.Reclaims, cluster.NameOf(victim).String())
		if why := p.whyBorrowerStays(victim); why != "" {
			move.block(Borrower, fmt.Sprintf("its replacement would evict %s, which must stay: %s", cluster.NameOf(victim), why))
		}
	}
	if move.To == "" || move.Obstacle != "" {
		return false
	}
	recreated, _ := p.Recreate(victims...)
	for pod := range p.PlaceAll(recreated) {
		p.placed.Insert(pod.UID)
	}
	p.byLoad = nil
	trial.Keep()
	return true
}

// replace swaps the pod for next, and sets To if that lands where the move is meant to take it. It returns the borrowers that
// were evicted on the way.
func (p *planner) replace(move *Move, next *v1.Pod) []*v1.Pod {
	was, _ := p.loadOf(p.Node(move.From))
	outcome := p.Replace(move.pod, next, methodOf(move))
	placed := p.State.Find(next).(*v1.Pod)
	if refusal := workload.RefusalOf(placed); refusal != nil {
		move.block(Refusal, "its replacement could not be created: "+refusal.Text)
	}
	if move.To = ""; outcome.Node == "" || outcome.Node == move.From {
		return nil
	}
	p.moveUse(move, placed)
	if p.improves(move, placed, was) {
		move.To = outcome.Node
	}
	return outcome.Victims
}

// improves reports whether a replacement that has been placed meets the move's cause, and makes no higher reason worse.
// was is the load of the old node before the move.
func (p *planner) improves(move *Move, placed *v1.Pod, was load) bool {
	if !move.cause.changesTier() && !move.cause.evensOut() {
		return true
	}
	tier := p.Ranking(placed).Tier(p.Node(placed.Spec.NodeName).Node())
	if move.cause.changesTier() || tier > move.fromTier {
		return tier < move.fromTier
	}
	replicas := p.replicasByNode(kube.ControllerUID(placed))
	left, joined := replicas[move.From], replicas[placed.Spec.NodeName]
	if move.cause == Crowded {
		return left >= joined
	}
	now, known := p.loadOf(p.Node(placed.Spec.NodeName))
	return known && left+1 >= joined && was.isRelievedBy(now, move.used)
}

// judge gives the move the first obstacle that the options don't waive, and a warning for each that they do. An obstacle that a flag
// would waive comes last, so that the flag is offered only where it would help.
func (p *planner) judge(move *Move) {
	obstacles := p.Obstacles(move.pod, methodOf(move))
	_, isDeployment := move.owner.(*appsv1.Deployment)
	staysUp := !slices.ContainsFunc(obstacles, func(o simulator.Obstacle) bool { return o.Kind == simulator.Downtime })
	for _, obstacle := range obstacles {
		switch kind, text := obstacle.Kind, obstacle.Text; {
		case (kind == simulator.LocalData || kind == simulator.Scratch) && p.LocalData:
			move.warn(text)
		case kind == simulator.LocalData || kind == simulator.Scratch:
			allow := "--delete-local-data"
			if p.Unattended {
				allow = "the annotation " + rules.SafeToEvict + "=true, or the chart's controller.rebalance.deleteLocalData,"
			}
			defer move.block(simulator.LocalData, fmt.Sprintf("%s: %s allows that", text, allow))
		case kind == simulator.Critical && isDeployment && staysUp && !p.Unattended:
		case p.Unattended, move.cause.evensOut():
			move.block(kind, text)
		case kind == simulator.Downtime && p.Downtime:
			move.warn(text + ", which is down until a replacement is available")
		case kind == simulator.Downtime:
			defer move.block(kind, text+": --allow-downtime allows that")
		case kind == simulator.Degraded:
			move.warn(text)
		default:
			move.block(kind, text)
		}
	}
	if eviction := p.JudgeEviction(move.pod); len(eviction.Refusing) > 1 || (p.Unattended && !eviction.Allowed()) {
		move.block(simulator.Budget, eviction.Why())
	}
	if p.MinAge > 0 && p.State.Now.Sub(move.pod.CreationTimestamp.Time) < p.MinAge {
		move.block(TooYoung, fmt.Sprintf("it is less than %s old", p.MinAge))
	}
	if p.BackedOff.Has(move.owner.GetUID()) {
		move.block(BackedOff, "the last move of its workload did not help")
	}
}

// whyBorrowerStays judges a borrower that a replacement has just evicted in memory. The scheduler has already kept to its budget.
func (p *planner) whyBorrowerStays(victim *v1.Pod) string {
	for _, obstacle := range p.Obstacles(victim, simulator.Evict) {
		switch obstacle.Kind {
		case simulator.Budget:
		case simulator.LocalData, simulator.Scratch:
			if !p.LocalData {
				return obstacle.Text
			}
		default:
			if p.Unattended || obstacle.Kind == simulator.Annotated || (obstacle.Kind == simulator.Downtime && !p.Downtime) {
				return obstacle.Text
			}
		}
	}
	if refusal := workload.RefusalOf(p.NextPod(victim)); refusal != nil {
		return "its replacement could not be created: " + refusal.Text
	}
	return ""
}
