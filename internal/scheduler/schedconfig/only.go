package schedconfig

import (
	"encoding/json"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"
)

// AsDefaultScheduler returns the draft for a Berth that is the cluster's only scheduler. It reads as kube-scheduler
// would read it, and where it has just one of the profiles default-scheduler and berth, the other is a copy.
func (d *Draft) AsDefaultScheduler() *Draft {
	versioned := d.versioned.DeepCopy()
	if versioned.LeaderElection.ResourceName == "" {
		versioned.LeaderElection.ResourceName = configv1.SchedulerDefaultLockObjectName
	}
	for i := range versioned.Profiles {
		if profile := &versioned.Profiles[i]; ptr.Deref(profile.SchedulerName, "") == "" {
			profile.SchedulerName = new(v1.DefaultSchedulerName)
		}
	}
	index := func(name string) int {
		return slices.IndexFunc(versioned.Profiles, func(p configv1.KubeSchedulerProfile) bool { return *p.SchedulerName == name })
	}
	model := &configv1.KubeSchedulerProfile{}
	if i := max(index(v1.DefaultSchedulerName), index(SchedulerName)); i >= 0 {
		model = &versioned.Profiles[i]
	}
	for _, name := range []string{v1.DefaultSchedulerName, SchedulerName} {
		if index(name) < 0 {
			profile := model.DeepCopy()
			profile.SchedulerName = &name
			versioned.Profiles = append(versioned.Profiles, *profile)
		}
	}
	return &Draft{source: d.source, versioned: versioned, asDefault: true}
}

// IsDefaultScheduler reports whether the draft came from AsDefaultScheduler.
func (d *Draft) IsDefaultScheduler() bool { return d.asDefault }

// The only scheduler's config is a file on a host, which no client can read. Its lease is the one object that
// kube-scheduler's rights let it write, so it announces the config there.
const (
	// ConfigAnnotation holds what Draft.Public returns.
	ConfigAnnotation = "berth.dev/config"
	// holderAnnotation dates the config, since kube-scheduler keeps the annotations of a lease that it takes over.
	holderAnnotation = "berth.dev/holder"
	// maxPublicBytes keeps each renewal small, and well within the limit on annotations.
	maxPublicBytes = 32 << 10
)

// Public returns the part of the draft that decides placement, with no addresses or keys. It is empty for a config
// too large to announce.
func (d *Draft) Public() (string, error) {
	public := d.versioned.DeepCopy()
	public.TypeMeta = metav1.TypeMeta{APIVersion: configv1.SchemeGroupVersion.String(), Kind: "KubeSchedulerConfiguration"}
	public.ClientConnection.Kubeconfig = ""
	for i, extender := range public.Extenders {
		public.Extenders[i] = configv1.Extender{ManagedResources: extender.ManagedResources}
	}
	data, err := json.Marshal(public)
	if len(data) > maxPublicBytes {
		return "", nil
	}
	return string(data), err
}

// Announce marks a lease as written by Berth, as the only scheduler, with this config.
func Announce(lease *coordinationv1.Lease, config string) {
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, ConfigAnnotation, config)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holderAnnotation, ptr.Deref(lease.Spec.HolderIdentity, ""))
}

// Announced reports whether the lease's holder is the one that Announce marked it for.
func Announced(lease *coordinationv1.Lease) bool {
	holder, found := lease.Annotations[holderAnnotation]
	return found && holder == ptr.Deref(lease.Spec.HolderIdentity, "")
}
