package rebalance

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/workload"
)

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
