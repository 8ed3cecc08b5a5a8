package kubectl

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func newAudit(env *Env) *cobra.Command {
	return env.command(&cobra.Command{
		Use:   "audit",
		Short: "Find exposed control-plane nodes, breached pools and nodes that can run out of pod IPs",
		Long: `Berth's rules bind only the pods that choose it. This finds what other schedulers, installers and time have
left against them, and gives a fix for each. It exits with 1 if there are findings.`,
	}, func(ctx context.Context, _ []string) error {
		scheduler, err := env.scheduler(ctx)
		if err != nil {
			return err
		}
		findings := audit.Run(scheduler, env.kubectl())
		env.Warn(scheduler.State.Notes...)
		report := struct {
			basis
			Findings []audit.Finding `json:"findings"`
		}{basisOf(scheduler.State), findings}
		return env.print(report, len(findings) > 0, func(p *page.Page) { p.Findings(findings) })
	})
}

func newCheck(env *Env) *cobra.Command {
	return env.command(&cobra.Command{
		Use:   "check",
		Short: "Say on one screen what is unwell or stuck, and what a failure, a drain or a rollout would do",
		Long: `Lists the schedulers and nodes that are down or unwell, the workloads that are stuck, those that a node's failure would take down,
the drains and rollouts that would hang, audit's serious findings, and what Berth would gain.
Berth need not be installed. It exits with 1 if something needs acting on.`,
	}, func(ctx context.Context, _ []string) error {
		state, err := env.Load(ctx)
		if err != nil {
			return err
		}
		workload.Admit(state)
		workload.AddMissing(state, nil)
		scheduler, err := env.schedulerOn(ctx, state)
		if err != nil {
			return err
		}
		items := check.Run(scheduler, env.kubectl())
		report := struct {
			basis
			Items []check.Item `json:"items"`
		}{basisOf(state), items}
		return env.print(report, slices.ContainsFunc(items, func(item check.Item) bool { return item.NeedsAction }), func(p *page.Page) { p.Check(items) })
	})
}

func newNodes(env *Env) *cobra.Command {
	return env.command(&cobra.Command{
		Use:     "nodes [NAME]...",
		Aliases: []string{"node", "no"},
		Short:   "Show each node's role, pool, headroom and pod IPs, or one node in detail",
		Example: `  kubectl berth nodes
  kubectl berth nodes -o wide
  kubectl berth nodes worker-1`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: completeNames(env, "nodes"),
	}, func(ctx context.Context, names []string) error {
		scheduler, err := env.scheduler(ctx)
		if err != nil {
			return err
		}
		nodes, err := named("node", names, inventory.Nodes(scheduler), func(n inventory.Node) string { return n.Name })
		if err != nil {
			return err
		}
		show := func(p *page.Page) { p.Nodes(nodes) }
		if len(names) > 0 {
			for i := range nodes {
				nodes[i].Residents = inventory.Residents(scheduler, nodes[i].Name)
			}
			show = func(p *page.Page) { p.NodeDetails(nodes) }
		}
		return env.print(struct {
			basis
			Nodes []inventory.Node `json:"nodes"`
		}{basisOf(scheduler.State), nodes}, false, show)
	})
}

func newPools(env *Env) *cobra.Command {
	var suggest bool
	cmd := env.command(&cobra.Command{
		Use:     "pools [NAME]...",
		Aliases: []string{"pool"},
		Short:   "Show each pool's use and the pods that are out of place, or one pool in detail",
		Example: `  kubectl berth pools
  kubectl berth pools search
  kubectl berth pools --suggest > pools.yaml`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: completeNames(env, "dedicatedpools.berth.dev"),
	}, func(ctx context.Context, names []string) error {
		if suggest && len(names) > 0 {
			return errors.New("--suggest covers every tainted node, and takes no pool's name")
		}
		scheduler, err := env.scheduler(ctx)
		if err != nil {
			return err
		}
		if suggest {
			return env.printSuggestions(inventory.Suggest(scheduler))
		}
		pools, err := named("pool", names, inventory.Pools(scheduler), func(p inventory.Pool) string { return p.Name })
		if err != nil {
			return err
		}
		show := func(p *page.Page) { p.Pools(pools) }
		if len(names) > 0 {
			show = func(p *page.Page) { p.PoolDetails(pools, inventory.Nodes(scheduler)) }
		}
		return env.print(struct {
			basis
			Pools []inventory.Pool `json:"pools"`
		}{basisOf(scheduler.State), pools}, false, show)
	})
	cmd.Flags().BoolVar(&suggest, "suggest", false, "Print a DedicatedPool for each set of nodes that is tainted by hand")
	return cmd
}

// printSuggestions writes manifests for kubectl apply. YAML has their notes as comments, and JSON as warnings.
func (e *Env) printSuggestions(suggestions []inventory.Suggestion) error {
	if len(suggestions) == 0 {
		e.Warn("nothing to suggest: outside the pools, no worker has a NoSchedule taint that reserves it")
	}
	if e.format == JSON {
		list := struct {
			metav1.TypeMeta
			Items []*v1alpha1.DedicatedPool `json:"items"`
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, []*v1alpha1.DedicatedPool{}}
		for _, suggestion := range suggestions {
			list.Items = append(list.Items, suggestion.Pool)
			e.Warn("pool " + suggestion.Pool.Name + ": " + strings.Join(suggestion.Notes, " "))
		}
		return e.format.Encode(e.Out, list)
	}
	var out bytes.Buffer
	for _, suggestion := range suggestions {
		out.WriteString("---\n")
		for _, note := range suggestion.Notes {
			out.WriteString("# " + text.Safe(note) + "\n")
		}
		if err := e.format.Encode(&out, suggestion.Pool); err != nil {
			return err
		}
	}
	_, err := out.WriteTo(e.Out)
	return err
}

// named keeps the rows that have one of the names, or all of them if no name is given.
func named[Row any](kind string, names []string, rows []Row, nameOf func(Row) string) ([]Row, error) {
	known := text.Map(rows, nameOf)
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, text.NoSuch(kind, name, known)
		}
	}
	return slices.DeleteFunc(rows, func(row Row) bool { return len(names) > 0 && !slices.Contains(names, nameOf(row)) }), nil
}
