// Package schedtest runs the real scheduler on objects in memory, one cycle at a time, for tests and benchmarks.
package schedtest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/expect"
)

// Options sets a Cluster up. The zero value is Berth's default profile.
type Options struct {
	// Profile is the YAML of the config's one profile, in flow style.
	Profile string
	// Config takes the place of Profile.
	Config *config.KubeSchedulerConfiguration
	// StockSearch leaves kube-scheduler's own search in place, as in a build that only registers the plugins.
	StockSearch bool
	// Unbatched has Berth's search ask every plugin about every node.
	Unbatched bool
	// RealGuards has a master count as guarded only with a Ready Guard, where otherwise all do.
	RealGuards bool
}

// Cluster is a scheduler and what it knows.
type Cluster struct {
	*scheduler.Scheduler
	Profile framework.Framework
	Events  *events.FakeRecorder
	Ctx     context.Context

	tb        testing.TB
	informers informers.SharedInformerFactory
}

// New returns a cluster that holds the objects and the namespaces "default" and "kube-system".
func New(tb testing.TB, opts Options, objects ...runtime.Object) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb, Events: events.NewFakeRecorder(100)}
	cfg := opts.Config
	if cfg == nil {
		var err error
		cfg, err = schedconfig.Parse("test", []byte("---\n{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: ["+opts.Profile+"]}"))
		expect.Must(c.tb, err)
	}
	if !opts.RealGuards {
		cfg = schedconfig.AssumeGuards(cfg)
	}
	c.Ctx = klog.NewContext(tb.Context(), logr.Discard())

	// The informers never start. Put fills their stores and the scheduler's cache together, so nothing has to wait.
	client := fake.NewClientset()
	c.informers = scheduler.NewInformerFactory(client, 0, nil)
	assembly := engine.Assemble(cfg)
	assembly.NoShortcuts = opts.Unbatched
	var err error
	c.Scheduler, err = scheduler.New(c.Ctx, client, c.informers, nil, func(string) events.EventRecorderLogger { return c.Events }, assembly.Options()...)
	expect.Must(c.tb, err)
	if !opts.StockSearch {
		assembly.Install(c.Ctx, c.Scheduler)
	}
	c.Profile = c.Profiles[cfg.Profiles[0].SchedulerName]
	c.Put(Team("default"), Team("kube-system"))
	c.Put(objects...)
	return c
}

// Put adds objects, or replaces those of the same name. A pod must be new, and bound.
func (c *Cluster) Put(objects ...runtime.Object) {
	c.tb.Helper()
	core, apps, logger := c.informers.Core().V1(), c.informers.Apps().V1(), klog.FromContext(c.Ctx)
	for _, object := range objects {
		switch object := object.(type) {
		case *v1.Node:
			if old, err := core.Nodes().Lister().Get(object.Name); err == nil {
				c.Cache.UpdateNode(logger, old, object)
			} else {
				c.Cache.AddNode(logger, object)
			}
			expect.Must(c.tb, core.Nodes().Informer().GetStore().Add(object))
		case *v1.Pod:
			expect.Must(c.tb, errors.Join(c.Cache.AddPod(logger, object), core.Pods().Informer().GetStore().Add(object)))
		case *v1.Namespace:
			expect.Must(c.tb, core.Namespaces().Informer().GetStore().Add(object))
		case *appsv1.DaemonSet:
			expect.Must(c.tb, apps.DaemonSets().Informer().GetStore().Add(object))
		case *appsv1.ReplicaSet:
			expect.Must(c.tb, apps.ReplicaSets().Informer().GetStore().Add(object))
		case *policyv1.PodDisruptionBudget:
			expect.Must(c.tb, c.informers.Policy().V1().PodDisruptionBudgets().Informer().GetStore().Add(object))
		case *v1.PersistentVolumeClaim:
			expect.Must(c.tb, core.PersistentVolumeClaims().Informer().GetStore().Add(object))
		case *storagev1.StorageClass:
			expect.Must(c.tb, c.informers.Storage().V1().StorageClasses().Informer().GetStore().Add(object))
		case *v1.PersistentVolume:
			expect.Must(c.tb, core.PersistentVolumes().Informer().GetStore().Add(object))
		case *storagev1.CSINode:
			expect.Must(c.tb, c.informers.Storage().V1().CSINodes().Informer().GetStore().Add(object))
		case *storagev1.CSIDriver:
			expect.Must(c.tb, c.informers.Storage().V1().CSIDrivers().Informer().GetStore().Add(object))
		case kube.Object:
			feed.Register(c.informers, object, nil).Put(object)
		default:
			c.tb.Fatalf("can't hold a %T", object)
		}
	}
}

// Remove deletes a node, a bound pod or a pool.
func (c *Cluster) Remove(object runtime.Object) {
	c.tb.Helper()
	core, logger := c.informers.Core().V1(), klog.FromContext(c.Ctx)
	switch object := object.(type) {
	case *v1.Node:
		expect.Must(c.tb, errors.Join(c.Cache.RemoveNode(logger, object), core.Nodes().Informer().GetStore().Delete(object)))
	case *v1.Pod:
		expect.Must(c.tb, errors.Join(c.Cache.RemovePod(logger, object), core.Pods().Informer().GetStore().Delete(object)))
	case kube.Object:
		feed.Register(c.informers, object, nil).Change(object, nil)
	default:
		c.tb.Fatalf("can't remove a %T", object)
	}
}

// Snapshot brings the plugins' snapshot up to date, and returns its nodes.
func (c *Cluster) Snapshot() []fwk.NodeInfo {
	snapshot := c.Profile.SnapshotSharedLister().(*cache.Snapshot)
	expect.Must(c.tb, c.Cache.UpdateSnapshot(klog.FromContext(c.Ctx), snapshot))
	nodes, err := snapshot.List()
	expect.Must(c.tb, err)
	return nodes
}

// Outcome is the result of one scheduling cycle.
type Outcome struct {
	// Node is empty if the pod fits nowhere, and Unfit then says why.
	Node  string
	Unfit *framework.FitError
	// Scored is how many nodes were found to choose from.
	Scored int
	State  fwk.CycleState
}

// Try runs a cycle for the pod, and binds nothing.
func (c *Cluster) Try(pod *v1.Pod) Outcome {
	c.tb.Helper()
	c.Snapshot()
	info, err := framework.NewPodInfo(pod)
	expect.Must(c.tb, err)
	state := framework.NewCycleState()
	result, err := c.SchedulePod(c.Ctx, c.Profile, state, &framework.QueuedPodInfo{PodInfo: info})
	if unfit, ok := errors.AsType[*framework.FitError](err); ok {
		return Outcome{Unfit: unfit, State: state}
	}
	expect.Must(c.tb, err)
	return Outcome{Node: result.SuggestedHost, Scored: result.FeasibleNodes, State: state}
}

// Place runs a cycle for the pod, and returns a bound copy of it, or nil if it fits nowhere.
func (c *Cluster) Place(pod *v1.Pod) *v1.Pod {
	c.tb.Helper()
	outcome := c.Try(pod)
	if outcome.Node == "" {
		return nil
	}
	bound := new(*pod)
	bound.Spec.NodeName = outcome.Node
	c.Put(bound)
	return bound
}

// Filter runs PreFilter, then Filter on one node, less the pods named in evicted, as preemption's dry run does.
func (c *Cluster) Filter(pod *v1.Pod, node string, evicted ...string) *fwk.Status {
	c.tb.Helper()
	c.Snapshot()
	state := framework.NewCycleState()
	if _, status, _ := c.Profile.RunPreFilterPlugins(c.Ctx, state, pod); !status.IsSuccess() {
		return status
	}
	whole, err := c.Profile.SnapshotSharedLister().NodeInfos().Get(node)
	expect.Must(c.tb, err)
	info := whole.Snapshot()
	for _, resident := range whole.GetPods() {
		if slices.Contains(evicted, resident.GetPod().Name) {
			expect.Must(c.tb, info.RemovePod(klog.FromContext(c.Ctx), resident.GetPod()))
		}
	}
	return c.Profile.RunFilterPluginsWithNominatedPods(c.Ctx, state.Clone(), pod, info)
}

// Nominate has a pod wait for room on a node.
func (c *Cluster) Nominate(pod *v1.Pod, node string) {
	c.tb.Helper()
	pod = pod.DeepCopy()
	pod.Status.NominatedNodeName = node
	expect.Must(c.tb, c.informers.Core().V1().Pods().Informer().GetStore().Add(pod))
	c.SchedulingQueue.Add(c.Ctx, pod)
}

// Batched returns how many pods, in all of this process's clusters, have reused an earlier pod's results.
func Batched(tb testing.TB) float64 {
	tb.Helper()
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		tb.Fatal(err)
	}
	var total float64
	for _, family := range families {
		if family.GetName() == "berth_batched_pods_total" {
			for _, series := range family.GetMetric() {
				total += series.GetCounter().GetValue()
			}
		}
	}
	return total
}
