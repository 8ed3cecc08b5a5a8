package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

const (
	// systemCriticalPriority is that of system-cluster-critical. Kubernetes' own constant would link in its internal API types.
	systemCriticalPriority = 2_000_000_000

	// An event waits out an API server that is down for up to eventLifetime, which is when it would have expired.
	eventLifetime    = time.Hour
	eventRetry       = 5 * time.Second
	maxWaitingEvents = 256
)

// podInfo is what the guard keeps of a pod's object.
type podInfo struct {
	metav1.ObjectMeta
	// cgroupUID differs from the UID for a mirror pod.
	cgroupUID types.UID
	request   int64
	// exempt is set for a static or system-critical pod.
	exempt bool
}

func infoOf(pod *v1.Pod) *podInfo {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	staticUID, static := pod.Annotations[v1.MirrorPodAnnotationKey]
	return &podInfo{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion},
		cgroupUID:  cmp.Or(types.UID(staticUID), pod.UID), request: requests.Memory().Value(),
		exempt: static || corev1helpers.PodPriority(pod) >= systemCriticalPriority,
	}
}

func (i *podInfo) name() string {
	if i == nil {
		return "unknown"
	}
	return klog.KObj(i).String()
}

// API is the guard's link to the API server: the node's pods as last seen, and the events that wait to be sent. Nothing
// that the guard calls on it blocks.
type API struct {
	client rest.Interface
	node   string
	store  cache.Store
	events chan capEvent
}

type capEvent struct {
	choice
	room int64
	at   metav1.Time
}

// Connect follows the node's pods and sends events until ctx ends. It does not wait for the server.
func Connect(ctx context.Context, config *rest.Config, node string) (*API, error) {
	// client-go's typed clients would link in every API group, and double the guard's memory.
	scheme := runtime.NewScheme()
	if err := v1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &v1.SchemeGroupVersion, runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, "pods", metav1.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", node)),
		ObjectType:    &v1.Pod{}, Handler: cache.ResourceEventHandlerFuncs{},
		Transform: func(object any) (any, error) {
			if pod, isPod := object.(*v1.Pod); isPod {
				return infoOf(pod), nil
			}
			return object, nil
		},
	})
	api := &API{client: client, node: node, store: store, events: make(chan capEvent, maxWaitingEvents)}
	go informer.RunWithContext(ctx)
	go api.sendEvents(ctx)
	return api, nil
}

// pods returns the node's pods by the UID in the names of their cgroups.
func (a *API) pods() map[types.UID]*podInfo {
	pods := map[types.UID]*podInfo{}
	for _, object := range a.store.List() {
		info := object.(*podInfo)
		pods[info.cgroupUID] = info
	}
	return pods
}

// announce queues the event for a cap. If too many are waiting, the cap is only in the log.
func (a *API) announce(c choice, room int64) {
	select {
	case a.events <- capEvent{c, room, metav1.Now()}:
	default:
	}
}

func (a *API) sendEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-a.events:
			var err error
			_ = wait.PollUntilContextTimeout(ctx, eventRetry, time.Until(e.at.Add(eventLifetime)), true, func(ctx context.Context) (bool, error) {
				err = a.send(ctx, e)
				// A namespace that is being deleted refuses events for good.
				return err == nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err), nil
			})
			if err != nil {
				klog.FromContext(ctx).Error(err, "Could not send the event for a cap", "uid", e.uid)
			}
		}
	}
}

func (a *API) send(ctx context.Context, e capEvent) error {
	info := e.info
	if info == nil {
		pods := a.pods()
		if len(pods) == 0 {
			return errors.New("the node's pods have not been listed")
		}
		if info = pods[e.uid]; info == nil {
			return apierrors.NewNotFound(v1.Resource("pods"), string(e.uid))
		}
	}
	err := a.client.Post().Namespace(info.Namespace).Resource("events").Timeout(time.Minute).Body(&v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("memory-capped.%s.%x", info.UID, e.at.UnixNano())},
		InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: info.Namespace, Name: info.Name, UID: info.UID},
		Source:         v1.EventSource{Component: "berth-guard", Host: a.node}, FirstTimestamp: e.at, LastTimestamp: e.at, Count: 1,
		Type: v1.EventTypeWarning, Reason: "MemoryCapped",
		Message: fmt.Sprintf("Capped at %s while control-plane node %s is short of memory (%s left). The pod held %s and requests %s",
			inMi(e.limit), a.node, inMi(e.room), inMi(e.held), inMi(info.request)),
	}).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
