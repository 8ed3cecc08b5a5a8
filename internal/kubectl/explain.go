package kubectl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

type explainOptions struct {
	*Env
	allNamespaces, allNodes bool
}

func newExplain(env *Env) *cobra.Command {
	o := &explainOptions{Env: env}
	cmd := o.command(&cobra.Command{
		Use:   "explain [POD | TYPE/NAME]...",
		Short: "Say why pods don't start, and give fixes that are proved to work",
		Long: `Gives every rule that refuses a pod on each node, or the API server's reason for not creating it. Then come the
smallest fixes, each proved by following the rollout with it applied. It serves pods of kube-scheduler as well as Berth's.

TYPE is deployment, statefulset, daemonset, replicaset, replicationcontroller, job, cronjob or pod, or kubectl's short
name for one. With no name, it explains every pod of the namespace that is Pending or was never created.`,
		Example: `  kubectl berth explain web-5d9c7b8f6-x2x7k
  kubectl berth explain deploy/metrics-server -n kube-system
  kubectl berth explain -A
  kubectl berth explain -A -f snapshot.yaml`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: completeTargets(env),
	}, o.run)
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Explain the Pending pods of every namespace")
	cmd.Flags().BoolVar(&o.allNodes, "all-nodes", false, "Name every node, and not only the closest")
	return cmd
}

func (o *explainOptions) run(ctx context.Context, args []string) error {
	targets, err := parseTargets(args, o.allNamespaces)
	if err != nil {
		return err
	}
	namespace, err := o.Namespace()
	if err != nil {
		return err
	}
	state, err := o.Load(ctx)
	if err != nil {
		return err
	}
	pods, err := o.choose(state, namespace, targets)
	if err != nil {
		o.disclose(state)
		return err
	}
	scheduler, err := o.schedulerOn(ctx, state)
	if err != nil {
		return err
	}
	elsewhere := len(cluster.Where(state, func(pod *v1.Pod) bool { return explain.IsTroubled(state, pod) }))

	findings := aboutDaemonSets(scheduler, o.kubectl(), namespace, targets)
	explanations := explain.New(scheduler, o.kubectl()).Explain(pods)
	report := struct {
		basis
		Explanations []explain.Explanation `json:"explanations"`
		Findings     []audit.Finding       `json:"findings,omitempty"`
	}{basisOf(state), append([]explain.Explanation{}, explanations...), findings}
	stuck := slices.ContainsFunc(explanations, func(x explain.Explanation) bool { return x.Verdict.Stuck() })
	return o.print(report, stuck, func(p *page.Page) {
		switch {
		case len(explanations) > 0:
			p.Explanations(explanations, o.allNodes)
		case len(targets) > 0:
			p.Line(text.Green, "It has no Pending pod.")
		case o.allNamespaces:
			p.Line(text.Green, "No pod is Pending.")
		case elsewhere > 0:
			p.Line(text.Plain, fmt.Sprintf("No pod is Pending in namespace %s. Other namespaces have %d: use -A.", namespace, elsewhere))
		default:
			p.Line(text.Green, fmt.Sprintf("No pod is Pending in namespace %s.", namespace))
		}
		if len(findings) > 0 {
			p.Findings(findings)
		}
	})
}

// aboutDaemonSets returns audit's findings on the named DaemonSets. One that a taint keeps off a node has no Pending pod to show it.
func aboutDaemonSets(s *simulator.Scheduler, kubectl fix.Kubectl, namespace string, targets []target) []audit.Finding {
	var sets []cluster.Object
	for _, t := range targets {
		if set, ok := s.State.Lookup(t.kind, namespace, t.name).(*appsv1.DaemonSet); ok {
			sets = append(sets, set)
		}
	}
	if len(sets) == 0 {
		return nil
	}
	return audit.Only(s, kubectl, func(f plugin.Finding) bool { return len(f.Objects) > 0 && slices.Contains(sets, f.Objects[0]) })
}

// choose admits the state's drafts, adds the pods that workloads lack, and returns those to explain.
func (o *explainOptions) choose(state *cluster.State, namespace string, targets []target) ([]*v1.Pod, error) {
	workload.Admit(state)
	if len(targets) > 0 {
		return podsOf(state, namespace, targets)
	}
	if !o.allNamespaces && state.Observed && !state.Hides("namespaces") && cluster.Get[*v1.Namespace](state, "", namespace) == nil {
		return nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	workload.AddMissing(state, nil)
	pods := cluster.Where(state, func(pod *v1.Pod) bool {
		return explain.IsTroubled(state, pod) && (o.allNamespaces || pod.Namespace == namespace)
	})
	if len(pods) == 0 && state.Hides("pods") && len(cluster.All[*v1.Pod](state)) == 0 {
		return nil, errors.New("no pod could be read, so none can be explained")
	}
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods, nil
}
