package plugin

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// queue is a handle that records which pods are activated.
type queue struct {
	fwk.Handle
	informers informers.SharedInformerFactory
	activated chan string
}

func newQueue() *queue {
	return &queue{informers: informers.NewSharedInformerFactory(nil, 0), activated: make(chan string, 10)}
}

func (q *queue) SharedInformerFactory() informers.SharedInformerFactory { return q.informers }

func (*queue) ProfileName() string { return "berth" }

func (q *queue) Activate(_ klog.Logger, pods map[string]*v1.Pod) {
	for _, pod := range pods {
		q.activated <- pod.Name
	}
}

func (q *queue) put(t *testing.T, name, node string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1.PodSpec{SchedulerName: "berth", NodeName: node}}
	pod.Namespace = "default"
	if err := q.informers.Core().V1().Pods().Informer().GetStore().Add(pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestRequeuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		r, err := NewRequeuer(t.Context(), q)
		if err != nil {
			t.Fatal(err)
		}
		expect := func(what string, want ...string) {
			t.Helper()
			time.Sleep(time.Second)
			var got []string
			for len(q.activated) > 0 {
				got = append(got, <-q.activated)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s: retried %v, want %v", what, got, want)
			}
		}
		a, b, other := q.put(t, "a", ""), q.put(t, "b", ""), q.put(t, "other", "")
		r.Begin(a).Refused()
		r.Begin(b).Refused()
		expect("no change")

		r.WakeRefused("", nil)
		expect("those refused", "a", "b")
		r.WakeRefused("", func(pod *v1.Pod) bool { return pod.Name != "a" })
		expect("those that might fit", "b")
		r.WakeWaiting("", func(pod *v1.Pod) bool { return pod.Name != "a" })
		expect("among all that wait", "b", "other")

		r.Begin(a)
		q.put(t, "b", "node")
		slow := r.Begin(other)
		r.WakeRefused("", nil)
		expect("one has passed since, and one is bound")
		slow.Refused()
		expect("a refusal that rests on what was read before the change", "other")
	})
}

func TestPodMapForgetsBoundPods(t *testing.T) {
	q := newQueue()
	m, waiting := NewPodMap[int](q), q.put(t, "waiting", "")
	m.Set(waiting, 7)
	for i := range 1000 {
		m.Set(q.put(t, fmt.Sprint(i), "node"), i)
	}
	if got, _ := m.Get(waiting); got != 7 || len(m.entries) > 100 {
		t.Errorf("the waiting pod has %d, among %d entries; want 7, among few", got, len(m.entries))
	}
}
