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
	reasonPressure    = "node(s) were control-plane nodes under memory, disk or PID pressure"
	reasonAnnotation  = "node(s) were control-plane nodes with a malformed headroom annotation"
	reasonSecurity    = "node(s) were control-plane nodes whose pod security level the pod didn't meet"
	reasonMemoryLimit = "node(s) were control-plane nodes, which require a memory limit"
	reasonHeadroom    = "node(s) were control-plane nodes without enough headroom"
)

// check returns every reason why a control-plane node refuses the pod, with a lack of headroom last.
func (pl *controlPlaneHeadroom) check(s *state, info fwk.NodeInfo) ([]string, account) {
	if s.tier == rules.TierClosed {
		return []string{reasonClosed}, account{}
	}
	guest, account := s.guest(), pl.accountOf(info, plugin.SnapshotNode(pl.handle, info), s.samples)
	var reasons []string
	refuseIf := func(condition bool, reason string) {
		if condition {
			reasons = append(reasons, reason)
		}
	}
	refuseIf(len(pressures(info.Node())) > 0, reasonPressure)
	refuseIf(len(guest.violations) > 0, reasonSecurity)
	refuseIf(guest.lacksMemoryLimit, reasonMemoryLimit)
	refuseIf(account.malformed != nil, reasonAnnotation)
	refuseIf(account.malformed == nil && account.shortfall(guest.charge) != rules.Amount{}, reasonHeadroom)
	return reasons, account
}

func (pl *controlPlaneHeadroom) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	if !pl.policy.controlPlane.Has(info.Node()) {
		return nil
	}
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	reasons, account := pl.check(s, info)
	switch {
	case len(reasons) == 0:
		return nil
	case reasons[0] != reasonHeadroom, account.controlPlane.Plus(s.guest().charge).Exceeds(account.limit):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
	}
	if account.live != nil && account.live.Plus(s.guest().charge).Exceeds(account.limit) {
		pl.awaitSample(s.samplesSeen)
	}
	return fwk.NewStatus(fwk.Unschedulable, reasonHeadroom)
}

// awaitSample has waiting pods retried at the next sample, or now if one came since the cycle read them.
func (pl *controlPlaneHeadroom) awaitSample(seen int64) {
	pl.awaitsSample.Store(true)
	if pl.samplesSeen.Load() != seen {
		pl.requeuer.Wake()
	}
}
