package podcidr

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
)

// holdAfterPod is how long a node stays closed after a pod has left it without an address. A leak outlasts the
// pod that found it, and the next pod is the test of whether it has been cleared.
const holdAfterPod = 5 * time.Minute

var sandboxEvents = &kube.Kind{
	Example: &v1.Event{}, APIVersion: "v1", Name: "Event", Resource: "events", Namespaced: true,
	FieldSelector: "reason=" + reasonNoSandbox, Loss: "a CNI that has leaked its addresses goes unnoticed",
}

var eventSource = feed.Source{Kind: sandboxEvents, Decode: func(data json.RawMessage) kube.Object {
	event := &v1.Event{}
	_ = json.Unmarshal(data, event) // The server has checked its shape.
	trimEvent(event)
	return event
}}

// watch feeds f with events, and holds nodes closed until ctx ends.
func (f *failures) watch(ctx context.Context, client kubernetes.Interface, events *feed.Informer) error {
	f.abandoned = func(ref podRef) { go f.hold(ctx, client, ref) }
	_, err := plugin.OnEach(events, func(before, after *v1.Event) { f.observeEvent(cmp.Or(after, before), after == nil) })
	return err
}

// hold keeps a node closed for a while after a stuck pod has gone.
func (f *failures) hold(ctx context.Context, client kubernetes.Interface, ref podRef) {
	defer f.release(ref)
	ctx, cancel := context.WithTimeout(ctx, holdAfterPod)
	defer cancel()
	// The scheduler is not shown the update in which a pod ends. A short job may have got its IP in that one.
	pod, err := client.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || pod.UID != ref.uid || (!hasIP(pod) && pod.Status.Phase != v1.PodSucceeded) {
		<-ctx.Done()
	}
}
