package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/volume"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// draftPrefix starts the UID of an object that no API server has stored.
const draftPrefix = "draft:"

// FromFiles reads a cluster from files, directories or "-". Objects that name no namespace are put in namespace.
func FromFiles(paths []string, stdin io.Reader, namespace string) (*State, error) {
	state := New()
	state.Origin = text.List(paths)
	objects, err := state.ReadFiles(paths, stdin, namespace)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		// An export that failed must not pass for a cluster with nothing wrong.
		return nil, errors.New(strings.Join(append(state.Notes, state.Origin+": found no node, pod or other object that bears on scheduling"), "\n"))
	}
	configMaps := map[types.NamespacedName]*v1.ConfigMap{}
	var repeated []string
	for _, object := range objects {
		if configMap, ok := object.Value.(*v1.ConfigMap); ok {
			configMaps[NameOf(configMap)] = configMap
		} else if state.Put(object.Value) != nil {
			repeated = append(repeated, fmt.Sprintf("%s (%s)", Ref(object.Value), object.Position))
		}
	}
	if len(repeated) > 0 {
		state.Notef("where an object is given twice, the last copy counts: %s", text.List(repeated))
	}
	state.tellPodsApart()
	state.adoptDrafts()
	state.Berth = findInstallation(state, func(namespace, name string) (*v1.ConfigMap, error) {
		if found := configMaps[types.NamespacedName{Namespace: namespace, Name: name}]; found != nil {
			return found, nil
		}
		return nil, errors.New("it is not among the files")
	})
	if header := configMaps[headerName]; header != nil {
		if err := state.resume(header); err != nil {
			return nil, fmt.Errorf("%s: the snapshot's ConfigMap %s: %w", state.Origin, headerName, err)
		}
	}
	if !state.Observed {
		state.findAbsentKinds()
	}
	state.AddMissingNamespaces()
	return state, nil
}

// findAbsentKinds records a gap for each kind that the files leave out, though an exported object shows that the cluster has it.
func (s *State) findAbsentKinds() {
	shown := map[*Kind]bool{}
	show := func(example Object, holds bool) { shown[KindOf(example)] = shown[KindOf(example)] || holds }
	for _, pod := range Where(s, func(pod *v1.Pod) bool { return !IsDraft(pod) }) {
		// A scheduler says so if a claim does not exist.
		_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
		if pod.Spec.NodeName != "" || (scheduled != nil && !strings.Contains(scheduled.Message, "not found")) {
			show(&v1.PersistentVolumeClaim{}, slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }))
			show(&resourcev1.ResourceClaim{}, len(pod.Spec.ResourceClaims) > 0)
			show(&appsv1.DaemonSet{}, rules.DaemonSetRef(pod) != nil)
		}
	}
	for _, claim := range Where(s, func(claim *v1.PersistentVolumeClaim) bool { return !IsDraft(claim) }) {
		show(&v1.PersistentVolume{}, claim.Status.Phase == v1.ClaimBound)
		show(&storagev1.StorageClass{}, claim.Annotations[volume.AnnStorageProvisioner] != "")
	}
	for _, kind := range Kinds {
		if shown[kind] && len(s.OfKind(kind)) == 0 {
			s.Gaps = append(s.Gaps, Gap{Resource: kind.String(), Text: fmt.Sprintf("the files leave out the cluster's %s, so %s", kind.Resource, kind.Loss)})
		}
	}
}

// ReadFiles returns the files' ConfigMaps and objects of Kinds, completed as an API server would. It adds only
// notes to the state.
func (s *State) ReadFiles(paths []string, stdin io.Reader, namespace string) ([]objectfile.Object, error) {
	contents, err := objectfile.ReadOnly(func(value objectfile.Value) bool {
		_, isConfigMap := value.(*v1.ConfigMap)
		return isConfigMap || KindOf(value) != nil
	}, paths, stdin)
	if err != nil {
		return nil, err
	}
	for _, note := range contents.Notes {
		s.Notef("%s", note)
	}
	var objects []objectfile.Object
	for i, object := range contents.Objects {
		kind := KindOf(object.Value)
		if value := object.Value; value.GetName() == "" {
			if value.GetGenerateName() == "" {
				return nil, fmt.Errorf("%s: the %s has no metadata.name", object.Position, value.GetObjectKind().GroupVersionKind().Kind)
			}
			value.SetName(fmt.Sprintf("%s%d", value.GetGenerateName(), i+1))
		}
		if kind == nil || kind.Namespaced {
			object.Value.SetNamespace(cmp.Or(object.Value.GetNamespace(), namespace))
		} else {
			object.Value.SetNamespace("")
		}
		if kind != nil && object.Value.GetUID() == "" {
			if node, ok := object.Value.(*v1.Node); ok && node.Status.NodeInfo.KubeletVersion == "" {
				object.Value = kube.CompleteNode(node)
			}
			MarkDraft(object.Value)
		}
		if node, ok := object.Value.(*v1.Node); ok {
			kube.TaintIfNotReady(node)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// MarkDraft gives an object that no API server has stored the UID that the scheduler knows it by.
func MarkDraft(object Object) {
	object.SetUID(draftUID(KindOf(object).Name, object.GetNamespace(), object.GetName()))
	object.GetObjectKind().SetGroupVersionKind(KindOf(object).GroupVersionKind())
	if object.GetResourceVersion() == "" {
		object.SetResourceVersion("1") // The volume and device caches compare these.
	}
}

func draftUID(kind, namespace, name string) types.UID {
	return types.UID(draftPrefix + kind + "/" + namespace + "/" + name)
}

// IsDraft reports whether the object was written by hand or made up, and so has not been through admission.
func IsDraft[T Object](object T) bool {
	return strings.HasPrefix(string(object.GetUID()), draftPrefix)
}

// tellPodsApart gives a new UID to a pod that was copied from another, which the scheduler would take for the same.
func (s *State) tellPodsApart() {
	seen := sets.New[types.UID]()
	for _, pod := range All[*v1.Pod](s) {
		if seen.Has(pod.UID) {
			MarkDraft(pod)
		}
		seen.Insert(pod.UID)
	}
}

// adoptDrafts completes the references that a hand-written file gives by name alone.
func (s *State) adoptDrafts() {
	for _, event := range All[*v1.Event](s) {
		if about := &event.InvolvedObject; about.UID == "" {
			about.UID = draftUID(about.Kind, event.Namespace, about.Name)
		}
	}
	for _, kind := range Kinds {
		for _, object := range s.OfKind(kind) {
			owners := object.GetOwnerReferences()
			for i := range owners {
				if owners[i].UID == "" {
					owners[i].UID = draftUID(owners[i].Kind, object.GetNamespace(), owners[i].Name)
				}
			}
		}
	}
}

// AddMissingNamespaces makes up each namespace that has objects but is not in the state: the pools can't judge a
// pod without one.
func (s *State) AddMissingNamespaces() {
	missing := sets.New[string]()
	for _, byNamespace := range s.objects {
		for namespace, objects := range byNamespace {
			if namespace != "" && len(objects) > 0 && Get[*v1.Namespace](s, "", namespace) == nil {
				missing.Insert(namespace)
			}
		}
	}
	for name := range missing {
		namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelMetadataName: name}}}
		MarkDraft(namespace)
		s.Put(namespace)
	}
	// With no pool, a namespace's labels seldom matter.
	if len(missing) > 0 && len(s.Pools().All()) > 0 && !s.Hides("namespaces") {
		s.Notef("found no Namespace object for %s, so each is taken to have no label but its name", text.List(sets.List(missing)))
	}
}

// Ref names an object as kubectl does, such as deployment/web.
func Ref(object Object) string {
	return strings.ToLower(KindOf(object).Name) + "/" + object.GetName()
}

var headerName = types.NamespacedName{Namespace: "berth-system", Name: "berth-snapshot"}

const headerKey = "snapshot.json"

// header is what a snapshot records beside its objects.
type header struct {
	Taken         time.Time `json:"taken"`
	Observed      bool      `json:"observed"`
	ServerVersion string    `json:"serverVersion,omitempty"`
	ConfigSource  string    `json:"configSource,omitempty"`
	Listed        []string  `json:"listed,omitempty"`
	Gaps          []Gap     `json:"gaps,omitempty"`
}

// Header returns the ConfigMap that makes a list of the state's objects a snapshot. config is the scheduler's.
func (s *State) Header(config string) (*v1.ConfigMap, error) {
	data, err := json.Marshal(header{s.Now.UTC().Truncate(time.Second), s.Observed, s.ServerVersion, s.Berth.ConfigSource, s.Listed, s.Gaps})
	return &v1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: headerName.Namespace, Name: headerName.Name},
		Data:       map[string]string{headerKey: string(data), configKey: config},
	}, err
}

// resume takes up a snapshot as if it had been taken just now.
func (s *State) resume(configMap *v1.ConfigMap) error {
	var h header
	if err := json.Unmarshal([]byte(configMap.Data[headerKey]), &h); err != nil {
		return fmt.Errorf("key %s: %w", headerKey, err)
	}
	s.Origin = fmt.Sprintf("%s, a snapshot of %s", s.Origin, h.Taken.Format(time.DateTime+" MST"))
	s.Observed, s.ServerVersion, s.Listed, s.Gaps = h.Observed, h.ServerVersion, h.Listed, h.Gaps
	s.Berth.Config, s.Berth.ConfigSource = configMap.Data[configKey], h.ConfigSource
	s.advance(s.Now.Sub(h.Taken).Truncate(time.Second))
	return nil
}

// advance moves the times that are compared with the clock, so that samples and leases are as fresh as they were.
func (s *State) advance(by time.Duration) {
	move := func(t *time.Time) {
		if !t.IsZero() {
			*t = t.Add(by)
		}
	}
	for _, metrics := range All[*metricsv1beta1.NodeMetrics](s) {
		move(&metrics.Timestamp.Time)
	}
	for _, lease := range All[*coordinationv1.Lease](s) {
		if lease.Spec.RenewTime != nil {
			move(&lease.Spec.RenewTime.Time)
		}
	}
	for _, node := range All[*v1.Node](s) {
		move(&node.CreationTimestamp.Time)
		for i := range node.Status.Conditions {
			move(&node.Status.Conditions[i].LastTransitionTime.Time)
		}
	}
	for _, pod := range All[*v1.Pod](s) {
		move(&pod.CreationTimestamp.Time)
		for _, container := range pod.Status.ContainerStatuses {
			if container.State.Running != nil {
				move(&container.State.Running.StartedAt.Time)
			}
		}
		for i := range pod.Status.Conditions {
			move(&pod.Status.Conditions[i].LastTransitionTime.Time)
		}
	}
}
