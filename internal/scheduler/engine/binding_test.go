package engine

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/plugin"
)

type profileStub struct {
	framework.Framework
	client    *fake.Clientset
	cacher    fwk.APICacher
	extenders []fwk.Extender
}

func (profileStub) ProfileName() string               { return "berth" }
func (p profileStub) ClientSet() kubernetes.Interface { return p.client }
func (p profileStub) APICacher() fwk.APICacher        { return p.cacher }
func (p profileStub) Extenders() []fwk.Extender       { return p.extenders }

func (p profileStub) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(p.client, 0)
}

func (profileStub) RunPostBindPlugins(context.Context, fwk.CycleState, *v1.Pod, string) {}

type cacherStub struct {
	fwk.APICacher
	bind func(*v1.Binding)
}

func (c cacherStub) BindPod(binding *v1.Binding) (<-chan error, error) {
	c.bind(binding)
	return nil, nil
}

func (cacherStub) WaitOnFinish(context.Context, <-chan error) error { return nil }

type extenderStub struct {
	fwk.Extender
	err error
}

func (extenderStub) IsBinder() bool            { return true }
func (extenderStub) IsIgnorable() bool         { return false }
func (extenderStub) IsInterested(*v1.Pod) bool { return true }
func (e extenderStub) Bind(*v1.Binding) error  { return e.err }

func TestPluginsAnnotateTheBinding(t *testing.T) {
	metrics.Register()
	pod, want := st.MakePod().Namespace("a").Name("p").UID("p").Obj(), map[string]string{"example.com/note": "1"}
	state := framework.NewCycleState()
	plugin.AnnotateBinding(state, "example.com/note", "1")

	var sent map[string]string
	client := fake.NewClientset(pod)
	client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		sent = action.(clienttesting.CreateAction).GetObject().(*v1.Binding).Annotations
		return true, nil, nil
	})
	for name, profile := range map[string]profileStub{
		"by the client":             {client: client},
		"by the asynchronous queue": {client: fake.NewClientset(), cacher: cacherStub{bind: func(binding *v1.Binding) { sent = binding.Annotations }}},
	} {
		sent = nil
		if status := (binder{Framework: profile, pace: make(pacer, 1)}).RunBindPlugins(t.Context(), state, pod, "n"); !status.IsSuccess() || !maps.Equal(sent, want) {
			t.Errorf("%s: got %v with annotations %v, want %v", name, status, sent, want)
		}
	}

	binder{Framework: profileStub{client: client, extenders: []fwk.Extender{extenderStub{}}}}.RunPostBindPlugins(t.Context(), state, pod, "n")
	if stored, err := client.CoreV1().Pods("a").Get(t.Context(), "p", metav1.GetOptions{}); err != nil || !maps.Equal(stored.Annotations, want) {
		t.Errorf("by an extender: got %v, %v, want the annotations %v", stored, err, want)
	}
}

// cacheStub holds one pod, which is assumed until boundAt.
type cacheStub struct {
	cache.Cache
	boundAt time.Time
}

func (c cacheStub) IsAssumedPod(*v1.Pod) (bool, error) { return time.Now().Before(c.boundAt), nil }
func (cacheStub) GetPod(*v1.Pod) (*v1.Pod, error)      { return st.MakePod().Node("n").Obj(), nil }

func TestAnExtendersLostAnswerKeepsThePlace(t *testing.T) {
	lost := &url.Error{Op: "Post", Err: context.DeadlineExceeded}
	for name, tc := range map[string]struct {
		err                  error
		landsAfter, wantWait time.Duration
		wantBound            bool
	}{
		"it refuses":     {err: errors.New("no GPU"), landsAfter: time.Hour},
		"it lands late":  {err: lost, landsAfter: 30 * time.Second, wantWait: 30 * time.Second, wantBound: true},
		"it never lands": {err: lost, landsAfter: time.Hour, wantWait: extenderTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			extender := extenderBinder{extenderStub{err: tc.err}, t.Context(), cacheStub{boundAt: start.Add(tc.landsAfter)}, make(pacer, 1)}
			err := extender.Bind(&v1.Binding{Target: v1.ObjectReference{Name: "n"}})
			if (err == nil) != tc.wantBound || time.Since(start) != tc.wantWait {
				t.Errorf("%s: got %v after %s, want bound = %t after %s", name, err, time.Since(start), tc.wantBound, tc.wantWait)
			}
		})
	}
}
