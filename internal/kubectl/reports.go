package kubectl

import (
	"context"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/simulator"
)

// clusterCommand is command for a report on the whole cluster.
func (b *base) clusterCommand(cmd *cobra.Command, run func(*simulator.Scheduler) error) *cobra.Command {
	return b.command(cmd, func(ctx context.Context, _ []string) error {
		scheduler, err := b.scheduler(ctx)
		if err != nil {
			return err
		}
		return run(scheduler)
	})
}

func newAudit(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.clusterCommand(&cobra.Command{
		Use:   "audit",
		Short: "Find exposed control-plane nodes, breached pools and nodes that can run out of pod IPs",
		Long: `Berth's rules bind only the pods that choose it. This finds what other schedulers, installers and time have
left against them, and gives a fix for each. It exits with 1 if there are findings.`,
	}, func(scheduler *simulator.Scheduler) error {
		findings := audit.Run(scheduler, b.kubectl())
		b.Warn(scheduler.State.Notes...)
		report := struct {
			basis
			Findings []audit.Finding `json:"findings"`
		}{basisOf(scheduler.State), findings}
		return b.print(report, len(findings) > 0, func(p *page.Page) { p.Findings(findings) })
	})
}
