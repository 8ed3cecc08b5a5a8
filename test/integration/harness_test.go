// Package integration runs Berth against a real API server: on the scheduler framework's own harness, and in a
// sandbox where a test needs custom resources or RBAC, which that harness lacks.
package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/test/integration/framework"
	testutils "k8s.io/kubernetes/test/integration/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/etcdshim"
	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

func TestMain(m *testing.M) {
	if os.Getenv(recipeVariable) != "" {
		fmt.Fprintln(os.Stderr, runRecipe())
		os.Exit(1)
	}
	os.Exit(etcdshim.Run(func() int {
		flag.Parse()
		// The harness's own EtcdMain would use any etcd that it found on the default port.
		url, stop, err := framework.RunCustomEtcd(logr.Discard(), "berth-integration", nil)
		if err == nil {
			defer stop()
			err = os.Setenv("KUBE_INTEGRATION_ETCD_URL", url)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "starting etcd:", err)
			return 1
		}
		return m.Run()
	}))
}

// cluster is a test's handle on an API server. It deletes what it created when the test ends.
type cluster struct {
	*testing.T
	config  *rest.Config
	typed   kubernetes.Interface
	objects client.Client
	// sees reports whether the scheduler knows a node. It is nil where that can't be told.
	sees func(node string) bool
	// unguarded keeps create from giving each master a Ready guard.
	unguarded bool
}

func connect(t *testing.T, restConfig *rest.Config) *cluster {
	c := &cluster{T: t, config: restConfig, typed: kubernetes.NewForConfigOrDie(restConfig)}
	all := runtime.NewScheme()
	expect.Must(c, clientgoscheme.AddToScheme(all))
	expect.Must(c, v1alpha1.AddToScheme(all))
	expect.Must(c, apiextensionsv1.AddToScheme(all))
	var err error
	c.objects, err = client.New(restConfig, client.Options{Scheme: all})
	expect.Must(c, err)
	return c
}

func (c *cluster) profile(text string) *config.KubeSchedulerConfiguration {
	cfg, err := schedconfig.Parse("test", []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles: ["+text+"]"))
	expect.Must(c, err)
	return cfg
}

// onHarness starts a scheduler with this profile against the harness's API server, for the length of the test.
func onHarness(t *testing.T, server *testutils.TestContext, profile string) *cluster {
	c := connect(t, server.KubeConfig)
	assembly := engine.Assemble(c.profile(profile))
	running := testutils.InitTestSchedulerWithOptions(t, &testutils.TestContext{Ctx: server.Ctx, ClientSet: server.ClientSet, KubeConfig: server.KubeConfig}, 0, assembly.Options()...)
	t.Cleanup(running.SchedulerCloseFn)
	assembly.Install(running.SchedulerCtx, running.Scheduler)
	testutils.SyncSchedulerInformerFactory(running)
	go running.Scheduler.Run(running.SchedulerCtx)
	c.sees = func(node string) bool {
		_, err := running.Scheduler.Cache.GetNode(node)
		return err == nil
	}
	return c
}

// create makes the objects in order, and fills in what the server set. A pod keeps its status.
func (c *cluster) create(objects ...client.Object) {
	c.Helper()
	for _, object := range objects {
		object.SetUID("")
		wanted := object.DeepCopyObject()
		expect.Must(c, c.objects.Create(c.Context(), object))
		c.Cleanup(func() { c.delete(object) })
		switch object := object.(type) {
		case *v1.Pod:
			if status := wanted.(*v1.Pod).Status; status.Phase != "" {
				object.Status = status
				expect.Must(c, c.objects.Status().Update(c.Context(), object))
			}
		case *v1.Node:
			// Nodes and pods reach a scheduler by separate watches, so a pod could otherwise overtake its best node.
			if c.sees != nil {
				c.eventually(func() bool { return c.sees(object.Name) }, "the scheduler to see "+object.Name)
			}
			if _, master := object.Labels[kit.ControlPlane]; master && !c.unguarded {
				c.create(kit.Ready(kit.Guard(object.Name)).Obj())
			}
		}
	}
}

func (c *cluster) delete(object client.Object) {
	c.Helper()
	expect.Must(c, client.IgnoreNotFound(c.objects.Delete(context.WithoutCancel(c.Context()), object, client.GracePeriodSeconds(0))))
}

func (c *cluster) patch(object client.Object, patch string) {
	c.Helper()
	expect.Must(c, c.objects.Patch(c.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (c *cluster) patchStatus(object client.Object, patch string) {
	c.Helper()
	expect.Must(c, c.objects.Status().Patch(c.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (c *cluster) eventually(holds func() bool, what string) {
	c.Helper()
	expect.Eventually(c.T, func() error {
		if !holds() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// expect waits until every pod is bound or waits for the reason, and those that are bound are on exactly these nodes.
func (c *cluster) expect(pods []*v1.Pod, reason string, nodes ...string) {
	c.Helper()
	slices.Sort(nodes)
	expect.Eventually(c.T, func() error {
		var got []string
		for _, pod := range pods {
			stored, err := c.typed.CoreV1().Pods(pod.Namespace).Get(c.Context(), pod.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			_, condition := podutil.GetPodCondition(&stored.Status, v1.PodScheduled)
			switch {
			case stored.Spec.NodeName != "":
				got = append(got, stored.Spec.NodeName)
			case condition == nil || !strings.Contains(condition.Message, reason):
				return fmt.Errorf("%s is not bound, nor waiting for %q: %+v", pod.Name, reason, condition)
			}
		}
		if slices.Sort(got); !slices.Equal(got, nodes) {
			return fmt.Errorf("pods are on %q, want %q", got, nodes)
		}
		return nil
	})
}

func (c *cluster) expectOn(pod *v1.Pod, node string) {
	c.Helper()
	c.expect([]*v1.Pod{pod}, "", node)
}

// submit creates a pod, and expects it on the node.
func (c *cluster) submit(pod *v1.Pod, node string) *v1.Pod {
	c.Helper()
	c.create(pod)
	c.expectOn(pod, node)
	return pod
}

// submitToWait creates a pod, and expects it to wait for the reason.
func (c *cluster) submitToWait(pod *v1.Pod, reason string) *v1.Pod {
	c.Helper()
	c.create(pod)
	c.expect([]*v1.Pod{pod}, reason)
	return pod
}

func (c *cluster) burst(count int, cpu string) []*v1.Pod {
	pods := make([]*v1.Pod, count)
	for i := range pods {
		pods[i] = kit.Pod(fmt.Sprint("burst-", i), cpu, "").Obj()
		c.create(pods[i])
	}
	return pods
}

func (c *cluster) exists(pod *v1.Pod) bool {
	c.Helper()
	_, err := c.typed.CoreV1().Pods(pod.Namespace).Get(c.Context(), pod.Name, metav1.GetOptions{})
	expect.Must(c, client.IgnoreNotFound(err))
	return err == nil
}

func (c *cluster) stored(pod *v1.Pod) *v1.Pod {
	c.Helper()
	stored := &v1.Pod{}
	expect.Must(c, c.objects.Get(c.Context(), client.ObjectKeyFromObject(pod), stored))
	return stored
}

func (c *cluster) expectEvent(pod *v1.Pod, reason, note string) {
	c.Helper()
	c.eventually(func() bool {
		events, err := c.typed.CoreV1().Events(pod.Namespace).List(c.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.uid=" + string(pod.UID)})
		return err == nil && slices.ContainsFunc(events.Items, func(event v1.Event) bool { return strings.Contains(event.Message, note) })
	}, "a "+reason+" event that says "+note)
}

func (c *cluster) startStoppable(restConfig *rest.Config) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	done, cfg := make(chan error, 1), c.profile("")
	go func() { done <- engine.Run(ctx, restConfig, cfg) }()
	return func() {
		cancel()
		expect.Must(c, <-done)
	}
}
