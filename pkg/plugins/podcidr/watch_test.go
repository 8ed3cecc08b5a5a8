package podcidr

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
)

// startWatch follows a server on which a pod is stuck on node n, and which refuses its first lists of events.
func startWatch(t *testing.T, refusals int, reopened func()) (*failures, *v1.Pod, *fake.Clientset) {
	pod := st.MakePod().Namespace("default").Name("stuck").UID("1").Node("n").Obj()
	client := fake.NewClientset(&v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: "default", Name: "stuck.1"},
		InvolvedObject: v1.ObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID}, Reason: reasonNoSandbox, Message: "range is full",
	})
	client.PrependReactor("list", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
		refusals--
		return refusals >= 0, nil, apierrors.NewForbidden(v1.Resource("events"), "", errors.New("no"))
	})
	pods := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if err := pods.Add(pod); err != nil {
		t.Fatal(err)
	}
	f := newFailures(corelisters.NewPodLister(pods), reopened)
	await, err := f.watch(t.Context(), client, func() bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	await()
	return f, pod, client
}

func TestNodeReopensFiveMinutesAfterItsPodGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reopened := make(chan time.Time, 1)
		f, pod, client := startWatch(t, 0, func() { reopened <- time.Now() })
		time.Sleep(time.Hour)
		gone := time.Now()
		f.observePod(pod, true)
		if err := client.CoreV1().Events("default").Delete(t.Context(), "stuck.1", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		if after := (<-reopened).Sub(gone); after != 5*time.Minute {
			t.Errorf("the node reopened %s after its pod went", after)
		}
		synctest.Wait()
		if len(f.on("n"))+len(f.byPod)+len(f.byEvent) > 0 {
			t.Errorf("left behind: %v, %v and %v", f.on("n"), f.byPod, f.byEvent)
		}
	})
}

func TestFirstCycleOutwaitsOneRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if f, _, _ := startWatch(t, 1, func() {}); len(f.on("n")) == 0 {
			t.Error("the first cycle would find the node open")
		}
	})
}

func TestRightGrantedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		f, _, _ := startWatch(t, 5, func() {})
		if waited := time.Since(start); waited >= loadTimeout || len(f.on("n")) > 0 {
			t.Errorf("without the right, the first cycle waited %s and found %v", waited, f.on("n"))
		}
		time.Sleep(5 * time.Minute)
		if len(f.on("n")) == 0 {
			t.Error("the node is still open")
		}
	})
}
