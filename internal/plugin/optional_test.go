package plugin

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
)

// refusing returns DaemonPods once loaded from a server that has no DaemonSets, and refuses the first lists of them.
func refusing(t *testing.T, lists int64) *DaemonPods {
	client, refusal := fake.NewClientset(), apierrors.NewForbidden(appsv1.Resource("daemonsets"), "", errors.New("no"))
	var asked atomic.Int64
	client.PrependReactor("list", "daemonsets", func(clienttesting.Action) (bool, runtime.Object, error) {
		return asked.Add(1) <= lists, nil, refusal
	})
	client.PrependWatchReactor("daemonsets", func(clienttesting.Action) (bool, watch.Interface, error) {
		return asked.Load() <= lists, nil, refusal
	})
	factory := informers.NewSharedInformerFactory(client, 0)
	if err := MakeDaemonSetsOptional(factory); err != nil {
		t.Fatal(err)
	}
	pods := newDaemonPods(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	return pods
}

func TestOwnerReferenceIsBelievedOnlyWithoutTheRight(t *testing.T) {
	pod := st.MakePod().Namespace("default").OwnerReference("agent", appsv1.SchemeGroupVersion.WithKind("DaemonSet")).Obj()
	synctest.Test(t, func(t *testing.T) {
		if refusing(t, 1).Has(pod) {
			t.Error("it is believed after one refusal")
		}
		pods := refusing(t, 5)
		if !pods.Has(pod) {
			t.Error("it is not believed without the right")
		}
		time.Sleep(5 * time.Minute)
		if pods.Has(pod) {
			t.Error("it is still believed after the right was granted")
		}
	})
}
