package dedicatedpool

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
)

func listerOf(t *testing.T, pods ...*v1.Pod) corelisters.PodLister {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for _, pod := range pods {
		if err := store.Add(pod); err != nil {
			t.Fatal(err)
		}
	}
	return corelisters.NewPodLister(store)
}

func readyPod(name string) *st.PodWrapper {
	return st.MakePod().Namespace("ci").Name(name).UID(name).Condition(v1.PodReady, v1.ConditionTrue, "")
}

func TestEvictionsAreReviewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gone, spared, slow := readyPod("gone").Obj(), readyPod("spared").Obj(), readyPod("slow").Obj()
		slow.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(90 * time.Second)))
		var wakes atomic.Int32
		e := &evictions{ctx: t.Context(), pods: listerOf(t, spared, slow), reviewed: func() { wakes.Add(1) }, byPod: map[types.UID]eviction{}}
		for _, pod := range []*v1.Pod{gone, spared, slow} {
			e.add(eviction{pod: pod})
		}
		for _, step := range []struct {
			after     time.Duration
			wantKnown int
			wantStuck bool
			wantWakes int32
		}{{59 * time.Second, 3, false, 0}, {2 * time.Second, 1, false, 2}, {time.Minute, 1, false, 2}, {time.Minute, 1, true, 3}, {time.Hour, 1, true, 3}} {
			time.Sleep(step.after)
			if now := e.recent(); len(now) != step.wantKnown || now[slow.UID].stuck != step.wantStuck || wakes.Load() != step.wantWakes {
				t.Errorf("%+v: %d are known, stuck is %v, and there were %d wakes", step, len(now), now[slow.UID].stuck, wakes.Load())
			}
		}
	})
}

// Two of four pods were chosen under version 1 of a budget that allowed three evictions.
func TestBudgetCountsWhatItsStatusMisses(t *testing.T) {
	chosen := eviction{budgets: map[types.UID]string{"budget": "1"}}
	b := &budgets{recent: recent{"a": chosen, "b": chosen}, pods: listerOf(t, readyPod("b").Obj(), readyPod("c").Obj(), readyPod("d").Obj())}
	for _, tc := range []struct {
		name, version string
		status        policyv1.PodDisruptionBudgetStatus
		want          int
	}{
		{"it shows neither", "1", policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 3, CurrentHealthy: 4}, 1},
		{"it shows one", "2", policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 2, CurrentHealthy: 3}, 1},
		{"it shows both", "3", policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, CurrentHealthy: 2}, 1},
		{"it is of an older spec", "4", policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, CurrentHealthy: 2, ObservedGeneration: 1}, 0},
	} {
		object := &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ci", UID: "budget", ResourceVersion: tc.version, Generation: 2},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: tc.status,
		}
		if got := b.left(object); got != tc.want {
			t.Errorf("%s: %d evictions are left, want %d", tc.name, got, tc.want)
		}
	}
}
