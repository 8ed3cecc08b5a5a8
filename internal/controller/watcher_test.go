package controller

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"berth.dev/berth/test/expect"
)

func TestEachLostRightIsConfirmedByItself(t *testing.T) {
	var lost right
	clientset := fake.NewClientset()
	clientset.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		// With no right to read, the watcher needs no cache.
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = asked.Verb == "patch" && (lost.kind == nil || asked.Resource != lost.kind.Resource)
		return true, review, nil
	})
	w := &watcher{clientset: clientset}
	w.current.Store(&view{})
	expect.Must(t, w.refresh(t.Context()))

	for _, lost = range []right{patchNodes, patchStatus} {
		for check := range lossesToConfirm {
			if expect.Must(t, w.refresh(t.Context())); !w.current.Load().allowed(lost) {
				t.Fatalf("%s counts as lost after %d checks", rights{lost}, check+1)
			}
		}
	}
	expect.Must(t, w.refresh(t.Context()))
	if now := w.current.Load(); now.allowed(patchStatus) || !now.allowed(patchNodes) {
		t.Errorf("the missing rights are %s, want %s among them and not %s", now.missing, rights{patchStatus}, rights{patchNodes})
	}
}
