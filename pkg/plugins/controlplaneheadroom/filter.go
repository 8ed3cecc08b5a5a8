package controlplaneheadroom

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

const (
	reasonClosed      = "node(s) were control-plane nodes, which are closed to pods"
	reasonOptedOut    = "node(s) were control-plane nodes, which the pod or its namespace is labelled to avoid"
	reasonNamespace   = "node(s) were control-plane nodes, and the scheduler hasn't yet seen the pod's namespace"
	reasonDegraded    = "node(s) were control-plane nodes, which take no new pods while one of them is down"
	reasonPressure    = "node(s) were control-plane nodes under memory, disk or PID pressure"
	reasonAnnotation  = "node(s) were control-plane nodes with a malformed headroom annotation"
	reasonSecurity    = "node(s) were control-plane nodes whose pod security level the pod didn't meet"
	reasonMemoryLimit = "node(s) were control-plane nodes, which require a memory limit"
	reasonUnguarded   = "node(s) were control-plane nodes with no Ready berth-guard, which require a memory limit"
	reasonLocalVolume = "node(s) were control-plane nodes, which take no new local volume"
	reasonHeadroom    = "node(s) were control-plane nodes without enough headroom"
)

// verdict is what the rule makes of a pod on one control-plane node.
type verdict struct {
	// reasons is every reason why the node refuses the pod, with a lack of headroom last.
	reasons []string
	account account
	charge  rules.Amount
}

func (pl *controlPlaneHeadroom) check(s *state, info fwk.NodeInfo) verdict {
	if s.closed != "" {
		return verdict{reasons: []string{s.closed}}
	}
	terms := s.terms()
	v := verdict{account: pl.accountOf(terms.policy, info, plugin.SnapshotNode(pl.handle, info), s.samples())}
	v.charge = terms.policy.charge(terms.size, v.account.byLimits)
	refuseIf := func(condition bool, reason string) {
		if condition {
			v.reasons = append(v.reasons, reason)
		}
	}
	refuseIf(terms.degraded != nil, reasonDegraded)
	refuseIf(len(pressures(info.Node())) > 0, reasonPressure)
	refuseIf(len(terms.violations) > 0 && terms.policy.checksPodSecurity(s.pod, info.Node()), reasonSecurity)
	refuseIf(terms.unlimited && terms.policy.RequireMemoryLimit, reasonMemoryLimit)
	refuseIf(terms.unlimited && v.account.byLimits && !terms.policy.RequireMemoryLimit, reasonUnguarded)
	refuseIf(len(terms.localClaims) > 0, reasonLocalVolume)
	if terms.essential {
		return v
	}
	refuseIf(v.account.malformed != nil, reasonAnnotation)
	refuseIf(v.account.malformed == nil && v.account.shortfall(v.charge) != rules.Amount{}, reasonHeadroom)
	return v
}

func (pl *controlPlaneHeadroom) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	if pl.isWorker(info) {
		return nil
	}
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	v := pl.check(s, info)
	if len(v.reasons) == 0 {
		return nil
	}
	s.cycle.Refused()
	if v.reasons[0] != reasonHeadroom || v.account.controlPlane.Plus(v.charge).Exceeds(v.account.limit) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, v.reasons...)
	}
	if !v.account.charged().Plus(v.charge).Exceeds(v.account.limit) {
		s.sampleCycle.Refused()
	}
	return fwk.NewStatus(fwk.Unschedulable, reasonHeadroom)
}
