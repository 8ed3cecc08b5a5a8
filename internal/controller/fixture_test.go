package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/controller"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

type (
	labelSet   = map[string]string
	valueSet   = map[string]v1alpha1.LabelValue
	poolStatus = v1alpha1.DedicatedPoolStatus
)

// fixture is one test's use of a sandbox that has no garbage collector: whatever goes, the controller removed.
type fixture struct {
	*testing.T
	cluster *sandbox.Cluster
	admin   client.Client
}

func newFixture(t *testing.T, cluster *sandbox.Cluster) *fixture {
	log.SetLogger(klog.Background())
	f := &fixture{T: t, cluster: cluster}
	f.admin = f.clientFor(cluster.Config)
	t.Cleanup(func() {
		for _, kind := range []client.Object{
			&v1alpha1.DedicatedPool{}, &v1.Node{},
			&admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{},
			&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{},
		} {
			if err := f.admin.DeleteAllOf(context.Background(), kind); err != nil && !meta.IsNoMatchError(err) {
				t.Error(err)
			}
		}
	})
	return f
}

func (f *fixture) clientFor(config *rest.Config) client.Client {
	scheme := runtime.NewScheme()
	expect.Must(f, clientgoscheme.AddToScheme(scheme))
	expect.Must(f, v1alpha1.AddToScheme(scheme))
	c, err := client.New(config, client.Options{Scheme: scheme})
	expect.Must(f, err)
	return c
}

// running is a controller in the test's process.
type running struct {
	stop func()
	log  ktesting.Buffer
}

func (f *fixture) run(access sandbox.Access, changes ...func(*controller.Options)) running {
	opts := controller.DefaultOptions(admission.DefaultNamespace)
	opts.RefreshPeriod = 500 * time.Millisecond
	for _, change := range changes {
		change(&opts)
	}
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	done := make(chan error, 1)
	go func() { done <- controller.Run(ctx, access.Config, opts) }()
	r := running{log: logger.GetSink().(ktesting.Underlier).GetBuffer()}
	r.stop = sync.OnceFunc(func() {
		select {
		case err := <-done:
			f.Errorf("the controller stopped by itself: %v", err)
			cancel()
		default:
			cancel()
			if err := <-done; err != nil {
				f.Errorf("stopping the controller: %v", err)
			}
		}
		if f.Failed() {
			f.Log(r.log.String())
		}
	})
	f.Cleanup(r.stop)
	return r
}

func (f *fixture) create(objects ...runtime.Object) {
	f.Helper()
	expect.Must(f, f.cluster.Apply(f.Context(), objects...))
}

func (f *fixture) patch(object client.Object, patch string) {
	f.Helper()
	expect.Must(f, f.admin.Patch(f.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, []byte(patch))))
}

// applyPolicies does what a user of kubectl berth policies does.
func (f *fixture) applyPolicies(policies ...admission.Policy) {
	f.Helper()
	for _, policy := range policies {
		for _, object := range policy.Objects() {
			f.create(object)
		}
	}
}

func (f *fixture) awaitStatus(pool string, check func(poolStatus) error) poolStatus {
	f.Helper()
	var stored v1alpha1.DedicatedPool
	expect.Eventually(f, func() error {
		stored = v1alpha1.DedicatedPool{}
		if err := f.admin.Get(f.Context(), client.ObjectKey{Name: pool}, &stored); err != nil {
			return err
		}
		if stored.Status.ObservedGeneration != stored.Generation {
			return fmt.Errorf("pool %s has no status for generation %d", pool, stored.Generation)
		}
		return check(stored.Status)
	})
	return stored.Status
}

// awaitCondition waits for a condition that reads as want, such as "Enforced=True/AtAdmission", and has the texts.
func (f *fixture) awaitCondition(pool, want string, texts ...string) poolStatus {
	f.Helper()
	return f.awaitStatus(pool, func(status poolStatus) error {
		for _, c := range status.Conditions {
			if fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason) == want && containsAll(c.Message, texts...) {
				return nil
			}
		}
		return fmt.Errorf("pool %s: want %s with %q, got %+v", pool, want, texts, status.Conditions)
	})
}

func containsAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// taintsOf reads as "dedicated=a:NoSchedule | record", leaving out the taint that every new node gets.
func taintsOf(node *v1.Node) string {
	var taints []string
	for _, taint := range node.Spec.Taints {
		if taint.Key != v1.TaintNodeNotReady {
			taints = append(taints, taint.ToString())
		}
	}
	record := strings.Split(node.Annotations[admission.RecordAnnotation], ",")
	slices.Sort(taints)
	slices.Sort(record)
	return strings.TrimSpace(strings.Join(taints, ",") + " | " + strings.Join(record, ","))
}

const untainted = "|"

func added(taint string) string {
	return taint + " | " + taint
}

func (f *fixture) awaitTaints(want map[string]string) {
	f.Helper()
	expect.Eventually(f, func() error {
		for name, taints := range want {
			var node v1.Node
			if err := f.admin.Get(f.Context(), client.ObjectKey{Name: name}, &node); err != nil {
				return err
			}
			if got := taintsOf(&node); got != taints {
				return fmt.Errorf("node %s has %q, want %q", name, got, taints)
			}
		}
		return nil
	})
}

// awaitPolicies waits until these are all of the policies, and all of the bindings.
func (f *fixture) awaitPolicies(want ...string) {
	f.Helper()
	slices.Sort(want)
	expect.Eventually(f, func() error {
		for _, suffix := range []string{"AdmissionPolicyList", "AdmissionPolicyBindingList"} {
			var got []string
			for _, prefix := range []string{"Validating", "Mutating"} {
				var list metav1.PartialObjectMetadataList
				list.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(prefix + suffix))
				if err := f.admin.List(f.Context(), &list); err != nil && !meta.IsNoMatchError(err) {
					return err
				}
				for _, item := range list.Items {
					got = append(got, item.Name)
				}
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				return fmt.Errorf("%s has %q, want %q", suffix, got, want)
			}
		}
		return nil
	})
}

// tryPod is a dry run of creating the pod. It returns the pod as admitted, and the warnings.
func (f *fixture) tryPod(as sandbox.Access, pod *v1.Pod) (*v1.Pod, string, error) {
	admitted := &v1.Pod{}
	result := as.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
		WarningHandler(rest.NoWarnings{}).Body(pod).Do(f.Context())
	var warnings []string
	for _, warning := range result.Warnings() {
		warnings = append(warnings, warning.Text)
	}
	return admitted, strings.Join(warnings, "\n"), result.Into(admitted)
}

func poolCRD() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: "dedicatedpools.berth.dev"},
	}
}

// newPool gives the nodes labelled pool=name to the namespaces labelled team=name.
func newPool(name string, enforcement v1alpha1.Enforcement) *v1alpha1.DedicatedPool {
	value := v1alpha1.LabelValue(name)
	return &v1alpha1.DedicatedPool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha1.DedicatedPoolSpec{
			NodeSelector: v1alpha1.Selector{MatchLabels: valueSet{"pool": value}},
			Members:      []v1alpha1.Member{{NamespaceSelector: &v1alpha1.Selector{MatchLabels: valueSet{"team": value}}}},
			Enforcement:  enforcement,
		},
	}
}

func newNode(name string, labels labelSet, taints ...v1.Taint) *v1.Node {
	node := kit.Node(name, "4", "16Gi").Taints(taints).Obj()
	node.Labels = labels
	return node
}

func dedicated(value string) v1.Taint {
	return v1.Taint{Key: "dedicated", Value: value, Effect: v1.TaintEffectNoSchedule}
}

func newNamespace(name string, labels labelSet) *v1.Namespace {
	return &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
}

func newPod(namespace, name string, changes ...func(*v1.Pod)) *v1.Pod {
	pod := kit.Pod(name, "", "").Namespace(namespace).UID("").SchedulerName("").Obj()
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func tolerating(tolerations ...v1.Toleration) func(*v1.Pod) {
	return func(pod *v1.Pod) { pod.Spec.Tolerations = append(pod.Spec.Tolerations, tolerations...) }
}

func onNode(name string) func(*v1.Pod) {
	return func(pod *v1.Pod) { pod.Spec.NodeName = name }
}

func labelled(labels labelSet) func(*v1.Pod) {
	return func(pod *v1.Pod) { pod.Labels = labels }
}

func ownedBy(apiVersion, kind, name string, uid types.UID) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uid, Controller: new(true)}}
	}
}

func mirror(pod *v1.Pod) {
	pod.Annotations = labelSet{v1.MirrorPodAnnotationKey: "hash"}
}
