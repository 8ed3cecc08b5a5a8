package kubectl

import (
	"context"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/page"
)

// survey is command for a report on the whole cluster.
func (b *base) survey(cmd *cobra.Command, run func(*offline.Scheduler) error) *cobra.Command {
	return b.command(cmd, func(ctx context.Context, _ []string) error {
		scheduler, err := b.scheduler(ctx)
		if err != nil {
			return err
		}
		return run(scheduler)
	})
}

func newNodes(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.survey(&cobra.Command{
		Use:     "nodes",
		Aliases: []string{"node", "no"},
		Short:   "Show each node's role, pool, taints, headroom and pod IPs",
	}, func(scheduler *offline.Scheduler) error {
		report := struct {
			basis
			Nodes []inventory.Node `json:"nodes"`
		}{basisOf(scheduler.State), inventory.Nodes(scheduler)}
		return b.print(report, false, func(p *page.Page) { p.Nodes(report.Nodes) })
	})
}

func newPools(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.survey(&cobra.Command{
		Use:     "pools",
		Aliases: []string{"pool"},
		Short:   "Show each pool's nodes, namespaces and use, and the pods that are out of place",
	}, func(scheduler *offline.Scheduler) error {
		report := struct {
			basis
			Pools []inventory.Pool `json:"pools"`
		}{basisOf(scheduler.State), inventory.Pools(scheduler)}
		return b.print(report, false, func(p *page.Page) { p.Pools(report.Pools) })
	})
}

func newAudit(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.survey(&cobra.Command{
		Use:   "audit",
		Short: "Find exposed control-plane nodes, breached pools and nodes that can run out of pod IPs",
		Long: `Berth's rules bind only the pods that choose it. This finds what other schedulers, installers and time have
left against them, and gives a fix for each. It exits with 1 if there are findings.`,
	}, func(scheduler *offline.Scheduler) error {
		findings, err := audit.Run(scheduler, b.kubectl())
		if err != nil {
			return err
		}
		report := struct {
			basis
			Findings []audit.Finding `json:"findings"`
		}{basisOf(scheduler.State), findings}
		return b.print(report, len(findings) > 0, func(p *page.Page) { p.Findings(findings) })
	})
}
