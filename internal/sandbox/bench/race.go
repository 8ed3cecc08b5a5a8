package bench

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
)

// race is one workload at one size, on an API server of its own.
type race struct {
	opts     *Options
	workload string
	// The manifests are what template renders, if it is set, and then own.
	template string
	size     size
	own      []objectfile.Object
	say      func(format string, args ...any)

	*plan
	cluster    *sandbox.Cluster
	server     string
	namespaces sets.Set[string]
	// zoneOf holds every node's zone.
	zoneOf map[string]string
}

func (r *race) makePlan() (err error) {
	var objects []objectfile.Object
	if r.template != "" {
		if objects, err = render(r.template, r.size); err != nil {
			return err
		}
	}
	if r.own != nil {
		r.plan, err = newPlan(append(objects, r.own...), r.opts.Pods)
	} else if r.plan, err = newPlan(objects, 0); err == nil {
		// A template rounds its replicas up, and states fewer where no more would fit.
		r.order = r.order[:min(len(r.order), r.size.Pods)]
	}
	return err
}

func (r *race) run(ctx context.Context) (result Case, err error) {
	r.say("starting an API server and loading the cluster")
	if err := r.makePlan(); err != nil {
		return result, err
	}
	if err := r.startServer(ctx); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	if err := r.load(ctx); err != nil {
		return result, err
	}
	result = Case{Workload: r.workload, Nodes: len(r.zoneOf), Pods: len(r.order)}
	for _, pod := range valuesOf[*v1.Pod](r.plan.cluster) {
		if pod.Namespace != metav1.NamespaceSystem {
			result.Neighbours++
		}
	}
	schedulers, runs := r.opts.Schedulers, map[*Scheduler][]Measurement{}
	for repeat := range r.opts.Repeats {
		// The schedulers take turns to go first, so that none always has the fresher server.
		first := repeat % len(schedulers)
		for _, s := range slices.Concat([]*Scheduler{binder}, schedulers[first:], schedulers[:first]) {
			measured, err := r.measure(ctx, s)
			if err != nil {
				return result, fmt.Errorf("%s: %w", s.Name, err)
			}
			runs[s] = append(runs[s], measured)
			r.say("%s, run %d: %.0f pods/s", s.Name, repeat+1, measured.PodsPerSecond)
		}
	}
	result.CeilingPodsPerSecond = slices.Max(Result{Runs: runs[binder]}.values(speed))
	for _, s := range schedulers {
		result.add(s.Name, r.flagsFor(s), runs[s])
	}
	return result, nil
}

func (r *race) startServer(ctx context.Context) (err error) {
	options := sandbox.Options{PoolCRD: true, Log: r.opts.Log, APIServerFlags: []string{
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--delete-collection-workers=8",
	}}
	starting, failed := context.WithCancelCause(ctx)
	defer failed(nil)
	if program := r.opts.APIServer; program != "" {
		options.ExternalAPIServer = func(flags []string) (stop func()) {
			server, err := startProcess(exec.Command(program, flags...), "")
			if err != nil {
				failed(err)
				return func() {}
			}
			context.AfterFunc(server.exited, func() { failed(server.failure(program + " exited")) })
			return func() { server.stop() }
		}
	}
	if r.cluster, err = sandbox.Start(starting, options); err != nil {
		return errors.Join(err, context.Cause(starting))
	}
	if server, err := r.cluster.Client.Discovery().ServerVersion(); err == nil {
		r.server = server.GitVersion
	}
	return nil
}

func (r *race) load(ctx context.Context) error {
	claims, volumes := r.takeClaims()
	r.namespaces, r.zoneOf = sets.New[string](), map[string]string{}
	for _, g := range r.groups {
		r.namespaces.Insert(sandbox.NamespaceOf(g.source.Value))
	}
	for _, claim := range claims {
		r.namespaces.Insert(claim.Namespace)
	}
	var objects []objectfile.Object
	for name := range r.namespaces {
		objects = append(objects, objectfile.Object{Value: &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}})
	}
	for _, node := range valuesOf[*v1.Node](r.plan.cluster) {
		r.zoneOf[node.Name] = node.Labels[v1.LabelTopologyZone]
	}
	// The bare namespaces go first, so that those in the files have the last word.
	if err := errors.Join(r.cluster.ApplyDecoded(ctx, objects), r.cluster.ApplyDecoded(ctx, r.plan.cluster), r.createClaims(ctx, claims, volumes)); err != nil {
		return err
	}
	return inParallel(ctx, len(r.groups), func(ctx context.Context, i int) error {
		g := &r.groups[i]
		if g.selector == nil {
			return nil
		}
		// A ReplicaSet is all that a scheduler sees of a Deployment. Its template is valid without the claims' mounts.
		template := v1.PodTemplateSpec{ObjectMeta: g.template.ObjectMeta, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "app"}}}}
		owner, err := r.cluster.Client.AppsV1().ReplicaSets(sandbox.NamespaceOf(g.source.Value)).Create(ctx, &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}, Spec: appsv1.ReplicaSetSpec{Selector: g.selector, Template: template},
		}, metav1.CreateOptions{})
		g.owner = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		return g.blame(err)
	})
}

// flagsFor turns on the alpha gate that speeds up kube-scheduler's required anti-affinity, if it has that gate.
func (r *race) flagsFor(s *Scheduler) []string {
	if s.hasFastPath && slices.ContainsFunc(r.groups, group.needsOwnNodes) {
		return []string{"--feature-gates=" + fastPathGate + "=true"}
	}
	return nil
}

// measure is one run: a backlog, then pods that arrive at a fixed rate, and then the search for the highest rate.
func (r *race) measure(ctx context.Context, s *Scheduler) (Measurement, error) {
	m, err := r.backlog(ctx, s)
	if err != nil || s == binder || m.PodsPerSecond == 0 {
		return m, err
	}
	if r.opts.Rate > 0 {
		if m.ArrivalP50Seconds, m.ArrivalP99Seconds, err = r.arrivals(ctx, s, r.opts.Rate); err != nil {
			return m, err
		}
	}
	// A scheduler keeps up with about its speed on a backlog, or less, since the server now creates the pods as well.
	// Five halvings find the rate to within 5% of that speed.
	tooHigh := 1.5 * m.PodsPerSecond * float64(len(r.order)) / float64(len(r.order)-m.unplaced())
	for step := 0; r.opts.FindRate && step < 5; step++ {
		rate := (m.SustainedPodsPerSecond + tooHigh) / 2
		_, p99, err := r.arrivals(ctx, s, rate)
		if err != nil {
			return m, err
		}
		r.say("%s at %.0f pods/s: p99 %.2f s", s.Name, rate, p99)
		if p99 < 1 {
			m.SustainedPodsPerSecond = rate
		} else {
			tooHigh = rate
		}
	}
	return m, nil
}
