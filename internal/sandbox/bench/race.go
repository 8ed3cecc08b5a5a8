package bench

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
)

// track is a loaded cluster, on which races are run.
type track struct {
	opts       Options
	layout     layout
	contenders [2]*contender
	cluster    *sandbox.Cluster
	// zoneOf holds every node's zone.
	zoneOf   map[string]string
	idleCost map[*contender]usage
}

// open starts an API server and loads it. Close the cluster if it is set, even after an error.
func (t *track) open(ctx context.Context, objects []objectfile.Object) (err error) {
	options := sandbox.Options{PoolCRD: true, Log: t.opts.Log, APIServerFlags: []string{
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--delete-collection-workers=8",
	}}
	starting, failed := context.WithCancelCause(ctx)
	defer failed(nil)
	if t.opts.APIServer != "" {
		options.ExternalAPIServer = func(flags []string) (stop func()) {
			server, err := startProcess(exec.Command(t.opts.APIServer, flags...), "")
			if err != nil {
				failed(err)
				return func() {}
			}
			context.AfterFunc(server.exited, func() { failed(server.failure(t.opts.APIServer + " exited")) })
			return func() { server.stop() }
		}
	}
	t.cluster, err = sandbox.Start(starting, options)
	if err != nil {
		return errors.Join(err, context.Cause(starting))
	}
	if err := t.load(ctx, objects); err != nil {
		return err
	}
	t.idleCost = map[*contender]usage{}
	for _, c := range t.contenders {
		t.idleCost[c], err = t.idle(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

func (t *track) load(ctx context.Context, objects []objectfile.Object) error {
	l, nodes := t.layout, t.cluster.Client.CoreV1().Nodes()
	for i := 0; l.pooled && i < l.pools(); i++ {
		if err := t.cluster.Apply(ctx, pool(i)...); err != nil {
			return err
		}
	}
	err := errors.Join(t.cluster.ApplyDecoded(ctx, objects), inParallel(ctx, l.nodes, func(ctx context.Context, i int) error {
		_, err := nodes.Create(ctx, l.node(i), metav1.CreateOptions{})
		return err
	}))
	if err != nil {
		return err
	}
	if err := inParallel(ctx, l.running(), func(ctx context.Context, i int) error { return t.createPod(ctx, l.runningPod(i)) }); err != nil {
		return err
	}
	if err := inParallel(ctx, l.masters, func(ctx context.Context, i int) error { return t.createGuard(ctx, nodeName(i)) }); err != nil {
		return err
	}
	if l.measured {
		err = t.createSamples(ctx)
	}
	if err := errors.Join(err, t.createClaim(ctx)); err != nil {
		return err
	}
	all, err := nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	t.zoneOf = map[string]string{}
	for _, node := range all.Items {
		t.zoneOf[node.Name] = node.Labels[v1.LabelTopologyZone]
	}
	return nil
}

// race is one plan on its track.
type race struct {
	*track
	plan plan
	say  func(format string, args ...any)
	// order holds each pod's group, and owners each group's ReplicaSet or nil.
	order  []int
	owners []*appsv1.ReplicaSet
}

func (r *race) run(ctx context.Context) (Case, error) {
	r.order = r.plan.order()
	if err := r.createOwners(ctx); err != nil {
		return Case{}, err
	}
	runs := map[*contender][]Measurement{}
	turns := []*contender{binder}
	for repeat := range r.opts.Repeats {
		// Who goes first alternates, so that neither always has the fresher server.
		turns = append(turns, r.contenders[repeat%2], r.contenders[1-repeat%2])
	}
	for _, c := range turns {
		measured, err := r.turn(ctx, c)
		if err != nil {
			return Case{}, fmt.Errorf("%s: %w", c.name, err)
		}
		runs[c] = append(runs[c], measured)
		r.say("%s, run %d: %.0f pods/s", c.name, len(runs[c]), measured.PodsPerSecond)
	}
	result := Case{
		Workload: r.plan.name, Nodes: len(r.zoneOf), Pods: len(r.order), Neighbours: r.layout.running(),
		CeilingPodsPerSecond: runs[binder][0].PodsPerSecond, StockFlags: r.flagsFor(r.contenders[0]),
	}
	result.summarize(runs[r.contenders[0]], runs[r.contenders[1]])
	return result, nil
}

func (r *race) createOwners(ctx context.Context) (err error) {
	client := r.cluster.Client
	for name := range r.plan.namespaces() {
		_, err := client.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	r.owners = make([]*appsv1.ReplicaSet, len(r.plan.groups))
	for i, g := range r.plan.groups {
		if g.selector != nil {
			r.owners[i], err = client.AppsV1().ReplicaSets(g.namespace).Create(ctx, g.replicaSet(), metav1.CreateOptions{})
		}
		if err != nil {
			return g.blame(err)
		}
	}
	return nil
}

// flagsFor turns on the alpha gate that speeds up the stock scheduler's required anti-affinity, if it has that gate.
func (r *race) flagsFor(c *contender) []string {
	if c.stock && c.hasFastPath && r.plan.needsOwnNodes() {
		return []string{"--feature-gates=" + fastPathGate + "=true"}
	}
	return nil
}
