package controller_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/controller"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

const movesTotal = "berth_rebalance_moves_total"

func TestRebalancing(t *testing.T) {
	config, err := schedconfig.Default()
	if err != nil {
		t.Fatal(err)
	}
	cluster := sandboxtest.Start(t, sandbox.Options{Controllers: true, Kubelet: true, PoolCRD: true})
	cluster.StartScheduler(config)
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"pods come home", testComingHome},
		{"a crash in mid-move", testCrashInMidMove},
		{"a move that does not help", testBackoff},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t, cluster)
			t.Cleanup(f.clearWorkloads)
			f.create(newNode("master", labelSet{controlPlaneLabel: ""}))
			test.run(f)
		})
	}
}

func rebalancing(opts *controller.Options) {
	opts.Rebalance.Interval, opts.Rebalance.MinAge = 100*time.Millisecond, 0
}

func newDeployment(name string, replicas int32) *appsv1.Deployment {
	pod := newPod("", "", labelled(labelSet{"app": name}))
	pod.Spec.SchedulerName = "berth"
	pod.Spec.Containers[0].Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("64Mi")}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
		},
	}
}

func (f *fixture) clearWorkloads() {
	ctx := context.Background()
	for _, kind := range []client.Object{&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &v1.Pod{}} {
		expect.Must(f, f.admin.DeleteAllOf(ctx, kind, client.InNamespace(metav1.NamespaceDefault), client.GracePeriodSeconds(0)))
	}
}

func (f *fixture) pods() []v1.Pod {
	var pods v1.PodList
	expect.Must(f, f.admin.List(f.Context(), &pods, client.InNamespace(metav1.NamespaceDefault)))
	return pods.Items
}

// awaitPods waits until there are that many pods of each "app on node", all Running, and no others.
func (f *fixture) awaitPods(want map[string]int) {
	f.Helper()
	expect.Eventually(f, func() error {
		got := map[string]int{}
		for _, pod := range f.pods() {
			if pod.Status.Phase == v1.PodRunning && pod.DeletionTimestamp == nil {
				got[pod.Labels["app"]+" on "+pod.Spec.NodeName]++
			} else {
				got["not running"]++
			}
		}
		if !cmp.Equal(got, want) {
			return fmt.Errorf("the pods are %v, want %v", got, want)
		}
		return nil
	})
}

// awaitRounds waits for more rounds of the loop that end with the result.
func (f *fixture) awaitRounds(result string, rounds float64) {
	f.Helper()
	until := f.metric("berth_rebalance_rounds_total", result) + rounds
	expect.Eventually(f, func() error {
		if f.metric("berth_rebalance_rounds_total", result) < until {
			return fmt.Errorf("too few rounds are %s", result)
		}
		return nil
	})
}

func (f *fixture) awaitEvent(workload, reason string, texts ...string) {
	f.Helper()
	expect.Eventually(f, func() error {
		var events v1.EventList
		expect.Must(f, f.admin.List(f.Context(), &events, client.MatchingFields{"involvedObject.name": workload, "reason": reason}))
		if !slices.ContainsFunc(events.Items, func(event v1.Event) bool { return containsAll(event.Message, texts...) }) {
			return fmt.Errorf("%s has no %s event with %q: %v", workload, reason, texts, events.Items)
		}
		return nil
	})
}

func isEviction(request *http.Request) bool {
	return strings.HasSuffix(request.URL.Path, "/eviction")
}

func testComingHome(f *fixture) {
	lone := newDeployment("lone", 1)
	lone.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	f.create(newDeployment("web", 2), lone)
	f.awaitPods(map[string]int{"web on master": 2, "lone on master": 1})
	f.create(newNode("worker", nil))
	young := f.run(f.cluster.Access, rebalancing, func(opts *controller.Options) { opts.Rebalance.MinAge = time.Hour })
	f.awaitRounds("planned", 2)
	young.stop()
	f.awaitPods(map[string]int{"web on master": 2, "lone on master": 1})

	var blind atomic.Bool
	var lists atomic.Int64
	blind.Store(true)
	helped := f.metric(movesTotal, "control-plane", "eviction", "helped")
	f.run(f.intercepted(func(request *http.Request) *http.Response {
		if strings.HasSuffix(request.URL.Path, "/poddisruptionbudgets") {
			lists.Add(1)
			if blind.Load() {
				return respond(http.StatusForbidden, "")
			}
		}
		return nil
	}), rebalancing)
	f.awaitRounds("error", 2)
	f.awaitPods(map[string]int{"web on master": 2, "lone on master": 1})

	blind.Store(false)
	f.awaitPods(map[string]int{"web on worker": 2, "lone on master": 1})
	f.awaitRounds("planned", 2)
	f.awaitEvent("web", "Rebalancing", "evicting default/web-", "from master")
	f.awaitEvent("web", "Rebalanced", "has replaced it on worker")
	if got := f.metric(movesTotal, "control-plane", "eviction", "helped") - helped; got != 2 {
		f.Errorf("the metric counts %v moves, want 2", got)
	}

	expect.Must(f, f.admin.Delete(f.Context(), lone))
	f.awaitRounds("idle", 1)
}

// testCrashInMidMove hides the workload's pods from the first eviction on, and so keeps that move under way.
func testCrashInMidMove(f *fixture) {
	f.create(newDeployment("crash", 3))
	f.awaitPods(map[string]int{"crash on master": 3})
	f.create(newNode("worker", nil))
	var evictions atomic.Int64
	hiding := f.intercepted(func(request *http.Request) *http.Response {
		if isEviction(request) {
			evictions.Add(1)
		} else if evictions.Load() > 0 && request.URL.Query().Get("labelSelector") == "app=crash" {
			return respond(http.StatusServiceUnavailable, "")
		}
		return nil
	})
	helped := f.metric(movesTotal, "helped")
	crashed := f.run(hiding, rebalancing)
	f.awaitPods(map[string]int{"crash on master": 2, "crash on worker": 1})
	crashed.stop()
	if moves := f.metric(movesTotal, "helped") - helped; evictions.Load() != 1 || moves != 0 {
		f.Fatalf("before the crash there were %d evictions and %v finished moves", evictions.Load(), moves)
	}

	f.run(f.intercepted(func(request *http.Request) *http.Response {
		if isEviction(request) {
			evictions.Add(1)
		}
		return nil
	}), rebalancing)
	f.awaitPods(map[string]int{"crash on worker": 3})
	f.awaitRounds("idle", 1)
	// Only the journal can tell the new controller of the first move.
	if moves := f.metric(movesTotal, "helped") - helped; evictions.Load() != 3 || moves != 3 {
		f.Errorf("3 pods took %d evictions and %v moves", evictions.Load(), moves)
	}
}

// testBackoff plans with a config that ignores addresses, and so expects a move that the scheduler won't make.
func testBackoff(f *fixture) {
	full := newNode("full", nil)
	full.Spec.PodCIDR = "10.0.0.0/31"
	f.create(full, newDeployment("stuck", 2))
	f.awaitPods(map[string]int{"stuck on master": 2})
	config := filepath.Join(f.TempDir(), "config.yaml")
	expect.Must(f, os.WriteFile(config, []byte(`apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{schedulerName: berth, pluginConfig: [{name: PodCIDR, args: {ipam: Disabled}}]}]`), 0o600))
	wrong := func(opts *controller.Options) { opts.Rebalance.SchedulerConfig = config }

	first := f.run(f.cluster.Access, rebalancing, wrong)
	f.awaitEvent("stuck", "RebalanceFailed", "on master, which is no better", "alone for 2s")
	first.stop()
	if f.metric(movesTotal, "no-better") == 0 {
		f.Error("the metric does not count the move")
	}
	// The second failure is known to be the second, though the controller is new.
	f.run(f.cluster.Access, rebalancing, wrong)
	f.awaitEvent("stuck", "RebalanceFailed", "alone for 4s")
}
