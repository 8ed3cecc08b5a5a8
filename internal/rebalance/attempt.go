package rebalance

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// attempt makes a move in memory, and reports whether it could. If not, nothing has changed: To is then the better place that the
// pod would have had, if any, and Obstacle says what is in the way.
func (p *planner) attempt(move *Move) bool {
	for i, way := range p.ways(*move) {
		made := p.play(&way)
		if made || i == 0 {
			*move = way
		}
		if made || !move.waived.downtime {
			return made
		}
	}
	return false
}

// ways returns the move by each method that is worth trying, the gentlest first. A rolling restart serves a workload's only replica,
// and a drained pod whose budget allows no eviction.
func (p *planner) ways(move Move) []Move {
	move.others = p.OtherReplicas(move.pod)
	restart, deployment := move, p.RestartFor(move.pod)
	switch {
	case deployment == nil, !p.IsReady(move.pod):
		return []Move{move}
	case move.others.Wanted <= 0:
		restart.warn(fmt.Sprintf("it is the only replica of %s, so a rolling restart moves it", cluster.Ref(deployment)))
	case move.cause == Drained && !p.JudgeEviction(move.pod).Allowed():
		restart.warn(fmt.Sprintf("its budget allows no eviction, so a rolling restart replaces every replica of %s", cluster.Ref(deployment)))
	default:
		return []Move{move}
	}
	restart.Restart = deployment.Name
	return []Move{restart, move}
}

func methodOf(move *Move) simulator.Method {
	if move.Restart != "" {
		return simulator.Restart
	}
	return simulator.Evict
}

// play is attempt by the method that the move names.
func (p *planner) play(move *Move) bool {
	if p.judge(move); move.Obstacle != "" && (move.cause == MakesRoom || move.cause == Drained) {
		return false
	}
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
	if (move.To == "" && move.unplaced == "") || move.Obstacle != "" || (move.Restart != "" && !p.restartOthers(move)) {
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

// restartOthers follows a rolling restart through the workload's other replicas, and reports whether it would end.
func (p *planner) restartOthers(move *Move) bool {
	for _, other := range p.Siblings(move.pod) {
		if rules.Protected(other) != "" {
			return false
		}
		if outcome := p.Replace(other, p.NextPod(other), simulator.Restart); outcome.Node == "" || outcome.Node == move.From || outcome.Victims != nil {
			return false
		}
	}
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
	if p.improves(move, placed, was) && (move.cause != MakesRoom || outcome.Victims == nil) {
		move.To = outcome.Node
	}
	return outcome.Victims
}

// improves reports whether a replacement that has been placed meets the move's cause, and makes no higher reason worse.
// was is the load of the old node before the move.
func (p *planner) improves(move *Move, placed *v1.Pod, was load) bool {
	if !move.cause.changesTier() && !move.cause.evensOut() && move.cause != MakesRoom {
		return true
	}
	tier := p.Ranking(placed).Tier(p.Node(placed.Spec.NodeName).Node())
	if move.cause == MakesRoom {
		// A member that left its pool would take the room back.
		return move.fromTier != rules.TierOwnPool || tier == rules.TierOwnPool
	}
	if move.cause.changesTier() || tier > move.fromTier {
		return tier < move.fromTier
	}
	replicas := p.replicasByNode(kube.ControllerUID(placed))
	left, joined := replicas[move.From], replicas[placed.Spec.NodeName]
	if move.cause == Crowded {
		return left >= joined
	}
	now, known := p.loadOf(p.Node(placed.Spec.NodeName))
	now.used = now.used.Beyond(move.used)
	return known && left+1 >= joined && was.isRelievedBy(now, move.used)
}

// judge gives the move the first obstacle that stops it, and a warning for each that does not. An obstacle that a flag would waive
// comes last, so that the flag is offered only where it would help.
func (p *planner) judge(move *Move) {
	obstacles := p.Obstacles(move.pod, methodOf(move))
	_, isDeployment := move.owner.(*appsv1.Deployment)
	staysUp := !slices.ContainsFunc(obstacles, func(o simulator.Obstacle) bool { return o.Kind == simulator.Downtime })
	for _, obstacle := range obstacles {
		switch kind := obstacle.Kind; {
		case kind == simulator.LocalData, kind == simulator.Scratch:
			move.costs = append(move.costs, simulator.Obstacle{Kind: simulator.LocalData, Text: obstacle.Text})
		case move.cause == Drained:
			p.judgeForDrain(move, obstacle)
		case kind == simulator.Critical && isDeployment && staysUp && !p.Unattended:
		case p.Unattended, move.cause.evensOut(), kind != simulator.Downtime && kind != simulator.Degraded:
			move.block(kind, obstacle.Text)
		case kind == simulator.Downtime && move.cause != MakesRoom && podutil.GetPodReadyCondition(move.pod.Status) == nil:
			// Only a file leaves that open, and no plan for a file is applied.
			move.warn(obstacle.Text + ", so it needs --allow-downtime if it is Ready, which the file does not say")
		case kind == simulator.Downtime:
			move.goesDown(obstacle.Text + ", which is down until a replacement is available")
		default:
			move.warn(obstacle.Text)
		}
	}
	if eviction := p.JudgeEviction(move.pod); (len(eviction.Refusing) > 1 && move.cause != Drained) || (p.Unattended && !eviction.Allowed()) {
		move.block(simulator.Budget, eviction.Why())
	}
	if p.MinAge > 0 && p.State.Now.Sub(move.pod.CreationTimestamp.Time) < p.MinAge {
		move.block(TooYoung, fmt.Sprintf("it is less than %s old", p.MinAge))
	}
	if p.BackedOff.Has(move.owner.GetUID()) && move.unplaced == "" {
		move.block(BackedOff, "the last move of its workload did not help")
	}
	for _, cost := range move.costs {
		if move.waived.cover(cost) {
			move.warn(cost.Text)
		}
	}
	p.refuseCosts(move, move.waived)
}

func (m *Move) goesDown(why string) {
	m.Down, m.costs = true, append(m.costs, simulator.Obstacle{Kind: simulator.Downtime, Text: why})
}

// refuseCosts blocks the move for the costs that are not waived, and names the flag for each.
func (p *planner) refuseCosts(move *Move, waived waivers) {
	var reason Reason
	var refused string
	for _, cost := range move.costs {
		flag := "--delete-local-data"
		if cost.Kind == simulator.Downtime {
			flag = "--allow-downtime"
		} else if p.Unattended {
			flag = "the annotation " + rules.SafeToEvict + "=true, or the chart's controller.rebalance.deleteLocalData,"
		}
		if !waived.cover(cost) {
			reason, refused = cost.Kind, joined(refused, fmt.Sprintf("%s: %s allows that", cost.Text, flag))
		}
	}
	move.block(reason, refused)
}

// judgeForDrain is more lenient than the rest, since the pod can't stay where it is.
func (p *planner) judgeForDrain(move *Move, obstacle simulator.Obstacle) {
	switch kind, text := obstacle.Kind, obstacle.Text; {
	case kind == simulator.Annotated:
		move.block(kind, text+": remove the annotation, or wait for the pod to end")
	case kind == simulator.Unowned:
		move.block(kind, text+": delete the pod yourself, and create it again if you need it")
	case kind == simulator.Budget && p.isOperatorsBudget(move.pod):
		move.warn(text + ", and is an operator's to release, so the drain waits for that")
	case kind == simulator.Budget:
		move.block(kind, text+": "+rules.PastBudget)
		move.Budgets = kube.FullNames(p.JudgeEviction(move.pod).Refusing)
	case kind == simulator.NotReplaced && p.RollingOut(move.pod) != "":
		move.block(kind, p.RollingOut(move.pod)+": let it end, or undo it")
	case kind == simulator.Degraded && move.Restart != "":
		move.block(kind, text)
	case kind == simulator.NotReplaced, kind == simulator.Degraded:
		move.warn(text)
	case kind == simulator.Downtime && move.unplaced == "" && p.IsReady(move.pod):
		move.goesDown(text + ", which is down until a replacement is available")
	}
}

// isOperatorsBudget reports whether an operator keeps the budget that refuses the pod's eviction. Longhorn's have no owner, so an
// operator's pod counts too.
func (p *planner) isOperatorsBudget(pod *v1.Pod) bool {
	refusing := p.JudgeEviction(pod).Refusing
	return len(refusing) == 1 && (len(refusing[0].OwnerReferences) > 0 || rules.IsOperators(pod))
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
