package podcidr

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/kube/feed"
)

func TestNodeReopensFiveMinutesAfterItsPodGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := st.MakePod().Namespace("default").Name("stuck").UID("1").Node("n").Obj()
		event := &v1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: "default", Name: "stuck.1"},
			InvolvedObject: v1.ObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID}, Reason: reasonNoSandbox, Message: "range is full",
		}
		pods, events, reopened := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), feed.NewInformer(event), make(chan time.Time, 1)
		f := newFailures(corelisters.NewPodLister(pods), func() { reopened <- time.Now() })
		if err := errors.Join(pods.Add(pod), f.watch(t.Context(), fake.NewClientset(), events)); err != nil {
			t.Fatal(err)
		}
		events.Put(event)
		time.Sleep(time.Hour)
		gone := time.Now()
		f.observePod(pod, true)
		events.Change(event, nil)
		if after := (<-reopened).Sub(gone); after != 5*time.Minute {
			t.Errorf("the node reopened %s after its pod went", after)
		}
		synctest.Wait()
		if len(f.on("n"))+len(f.byPod)+len(f.byEvent) > 0 {
			t.Errorf("left behind: %v, %v and %v", f.on("n"), f.byPod, f.byEvent)
		}
	})
}
