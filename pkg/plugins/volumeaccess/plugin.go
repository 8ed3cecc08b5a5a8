// Package volumeaccess is the scheduler plugin that sends a pod only where its volumes can be mounted: to a node that runs
// their CSI drivers, and to the node that already has a ReadWriteOnce volume.
package volumeaccess

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

type volumeAccess struct {
	handle      fwk.Handle
	claims      corelisters.PersistentVolumeClaimLister
	volumes     corelisters.PersistentVolumeLister
	classes     storagelisters.StorageClassLister
	drivers     storagelisters.CSIDriverLister
	listings    *listings
	replicaSets appslisters.ReplicaSetLister
	daemonPods  *plugin.DaemonPods
}

var (
	_ fwk.SignPlugin        = &volumeAccess{}
	_ fwk.PreFilterPlugin   = &volumeAccess{}
	_ fwk.FilterPlugin      = &volumeAccess{}
	_ fwk.PostFilterPlugin  = &volumeAccess{}
	_ fwk.EnqueueExtensions = &volumeAccess{}

	_ plugin.Explainer    = &volumeAccess{}
	_ plugin.StartChecker = &volumeAccess{}
)

// Name is the plugin's name in a scheduler config.
const Name = "VolumeAccess"

const (
	reasonDriver     = "node(s) didn't run the CSI driver of one of the pod's volumes"
	reasonRestarting = "node(s) were restarting the CSI driver of one of the pod's volumes"
	reasonHeld       = "node(s) were not the one that has the pod's ReadWriteOnce volume"

	stateKey fwk.StateKey = "PreFilter" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: plugin.NoArgs, Enable: plugin.Rule(Name, names.NodePorts), Inputs: []plugin.Input{plugin.DaemonSets},
}

func (*volumeAccess) Name() string { return Name }

// state is what a pod's volumes ask of its node.
type state struct {
	// drivers must be on any node. unlisted are on no node yet, and must be on one that is open only by a lifted taint.
	drivers, unlisted []string
	ties              []tie
}

func (s *state) Clone() fwk.StateData { return s }

// SignPod signs the volumes that can need a driver.
func (*volumeAccess) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{plugin.SignDaemonPod(pod), {Key: fwk.VolumesSignerName, Value: fwk.VolumesSigner(pod)}}, nil
}

func (pl *volumeAccess) PreFilter(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	mounts := pl.mountsOf(pod)
	if len(mounts) == 0 || plugin.IsDeferredResize(pod) || pl.daemonPods.Exempt(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := pl.stateOf(pod, mounts, func(holder *v1.Pod) bool { return !pl.isOtherRevision(pod, holder) })
	if len(s.drivers)+len(s.unlisted)+len(s.ties) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	cycleState.Write(stateKey, s)
	return nil, nil
}

// PreFilterExtensions is nil because evicting a node's pods opens no node but that one, where the holder is no obstacle.
func (*volumeAccess) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *volumeAccess) Filter(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	switch driver, held := pl.check(s, info.Node().Name, needsLift(cycleState, pod, info.Node())); {
	case driver != "" && held == nil && pl.listings.isRestarting(driver, info.Node().Name):
		plugin.HoldEvictions(cycleState)
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonRestarting)
	case driver != "":
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonDriver)
	case held != nil:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
	}
	return nil
}

// PostFilter keeps stock preemption from running while a node that may have room restarts its driver.
func (*volumeAccess) PostFilter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if plugin.EvictionsHeld(cycleState) {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "no pod is preempted while a CSI driver restarts")
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// needsLift reports whether the node is open to the pod only because Berth lifts a taint. A driver's DaemonSet gets no such help.
func needsLift(cycleState fwk.CycleState, pod *v1.Pod, node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return plugin.RankingOf(cycleState).Lifts(node, &taint) && !rules.Tolerates(pod.Spec.Tolerations, taint)
	})
}

func (pl *volumeAccess) stateOf(pod *v1.Pod, mounts []mount, counts func(holder *v1.Pod) bool) *state {
	s := &state{ties: pl.ties(pod, mounts, counts)}
	for _, m := range mounts {
		// A class's provisioner need not be a CSI driver.
		if pl.listings.isKnown(m.driver) {
			s.drivers = append(s.drivers, m.driver)
		} else if _, err := pl.drivers.Get(m.driver); err == nil || (m.isCSI && pl.listings.hasNodes()) {
			s.unlisted = append(s.unlisted, m.driver)
		}
	}
	return s
}

// check returns the first driver that the node lacks, and the first volume that another node has.
func (pl *volumeAccess) check(s *state, node string, lifted bool) (driver string, held *tie) {
	if i := slices.IndexFunc(s.ties, func(t tie) bool { return t.holder.Spec.NodeName != node }); i >= 0 {
		held = &s.ties[i]
	}
	if i := slices.IndexFunc(s.drivers, func(needed string) bool { return !pl.listings.lists(needed, node) }); i >= 0 {
		return s.drivers[i], held
	} else if lifted && len(s.unlisted) > 0 {
		return s.unlisted[0], held
	}
	return "", held
}

func (pl *volumeAccess) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		plugin.Hint(fwk.CSINode, fwk.Add|fwk.Update|fwk.Delete, func(before, after *storagev1.CSINode) bool {
			return !slices.Equal(driversOf(before), driversOf(after))
		}),
		plugin.HintFor(fwk.AssignedPod, fwk.Update|fwk.Delete, func(pod, before, after *v1.Pod) bool {
			changed := before != nil && (after == nil || holds(before) != holds(after) || before.Status.Phase != after.Status.Phase)
			return changed && before.Namespace == pod.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool {
				return volume.PersistentVolumeClaim != nil && uses(before, volume.PersistentVolumeClaim.ClaimName)
			})
		}),
		plugin.Hint(fwk.Node, fwk.Add|fwk.UpdateNodeCondition|fwk.UpdateNodeTaint|fwk.Delete, func(before, after *v1.Node) bool {
			return before == nil || after == nil || kube.IsNotReady(before) != kube.IsNotReady(after)
		}),
		// An unbound claim goes by its class, and may be bound to a volume of another sort.
		plugin.HintFor(fwk.PersistentVolumeClaim, fwk.Add|fwk.Update, func(pod *v1.Pod, before, after *v1.PersistentVolumeClaim) bool {
			return after.Namespace == pod.Namespace && uses(pod, after.Name) && (before == nil || before.Spec.VolumeName != after.Spec.VolumeName)
		}),
		plugin.Hint(fwk.PersistentVolume, fwk.Update, func(before, after *v1.PersistentVolume) bool {
			return !slices.Equal(before.Spec.AccessModes, after.Spec.AccessModes)
		}),
		{Event: fwk.ClusterEvent{Resource: fwk.CSIDriver, ActionType: fwk.Add}},
		{Event: fwk.ClusterEvent{Resource: fwk.StorageClass, ActionType: fwk.Add}},
		plugin.Hint(fwk.TargetPod, fwk.Update, plugin.Adopted),
	}, nil
}

// New builds the plugin.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := plugin.ParseArgs(field.NewPath("args"), raw, plugin.NoArgs()); err != nil {
		return nil, err
	}
	informers := handle.SharedInformerFactory()
	core, storage := informers.Core().V1(), informers.Storage().V1()
	pl := &volumeAccess{
		handle: handle, claims: core.PersistentVolumeClaims().Lister(), volumes: core.PersistentVolumes().Lister(),
		classes: storage.StorageClasses().Lister(), drivers: storage.CSIDrivers().Lister(),
		replicaSets: informers.Apps().V1().ReplicaSets().Lister(),
	}
	requeuer, err := plugin.NewRequeuer(ctx, handle)
	if err != nil {
		return nil, err
	}
	if pl.listings, err = followListings(storage.CSINodes(), requeuer); err != nil {
		return nil, err
	}
	pl.daemonPods, err = plugin.NewDaemonPods(handle, requeuer)
	return pl, err
}
