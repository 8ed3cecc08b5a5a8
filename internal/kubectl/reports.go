package kubectl

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/simulator/workload"
)

func newAudit(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.command(&cobra.Command{
		Use:   "audit",
		Short: "Find exposed control-plane nodes, breached pools and nodes that can run out of pod IPs",
		Long: `Berth's rules bind only the pods that choose it. This finds what other schedulers, installers and time have
left against them, and gives a fix for each. It exits with 1 if there are findings.`,
	}, func(ctx context.Context, _ []string) error {
		scheduler, err := b.scheduler(ctx)
		if err != nil {
			return err
		}
		findings := audit.Run(scheduler, b.kubectl())
		b.Warn(scheduler.State.Notes...)
		report := struct {
			basis
			Findings []audit.Finding `json:"findings"`
		}{basisOf(scheduler.State), findings}
		return b.print(report, len(findings) > 0, func(p *page.Page) { p.Findings(findings) })
	})
}

func newCheck(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.command(&cobra.Command{
		Use:   "check",
		Short: "Say on one screen what is unwell or stuck, and what a failure, a drain or a rollout would do",
		Long: `Lists the schedulers and nodes that are down or unwell, the workloads that are stuck, those that a node's failure would take down,
the drains and rollouts that would hang, audit's serious findings, and what Berth would gain.
Berth need not be installed. It exits with 1 if something needs acting on.`,
	}, func(ctx context.Context, _ []string) error {
		state, err := b.Load(ctx)
		if err != nil {
			return err
		}
		workload.Admit(state)
		workload.AddMissing(state, nil)
		scheduler, err := b.schedulerOn(ctx, state)
		if err != nil {
			return err
		}
		items := check.Run(scheduler, b.kubectl())
		report := struct {
			basis
			Items []check.Item `json:"items"`
		}{basisOf(state), items}
		return b.print(report, slices.ContainsFunc(items, func(item check.Item) bool { return item.NeedsAction }), func(p *page.Page) { p.Check(items) })
	})
}
