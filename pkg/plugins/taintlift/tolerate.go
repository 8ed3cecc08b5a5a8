package taintlift

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

const (
	// tolerateDelay lets a burst's bindings reach the server first.
	tolerateDelay = 3 * time.Second
	workers       = 4
	patchTimeout  = 30 * time.Second
	// Pods whose patch has failed take turns to try again, one in each retryInterval. A pod's own pause doubles up to longestPause.
	retryInterval, longestPause = 2 * time.Second, 10 * time.Minute
)

// tolerator gives a bound pod the toleration for each taint that the rules lift for it. It goes by the pods as they are, so a
// restart loses no work.
type tolerator struct {
	handle     fwk.Handle
	pods       corelisters.PodLister
	nodes      corelisters.NodeLister
	templateOf func(*v1.Pod) *v1.PodTemplateSpec
	lifters    func() []plugin.Lifter
	start      func()

	mu sync.Mutex
	// failed holds the pods whose last patch failed, and unscheduled those that were created with their nodeName.
	failed      sets.Set[cache.ObjectName]
	unscheduled sets.Set[types.UID]
	// logged holds when each kind of failure was last logged.
	logged map[metav1.StatusReason]time.Time
}

func newTolerator(ctx context.Context, handle fwk.Handle) *tolerator {
	core := handle.SharedInformerFactory().Core().V1()
	t := &tolerator{
		handle: handle, pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), templateOf: plugin.Templates(handle),
		lifters: sync.OnceValue(func() []plugin.Lifter { return plugin.All[plugin.Lifter](handle.(framework.Framework)) }), // That is the only kind of handle.
		failed:  sets.New[cache.ObjectName](), unscheduled: sets.New[types.UID](), logged: map[metav1.StatusReason]time.Time{},
	}
	t.start = sync.OnceFunc(func() { t.run(ctx) })
	return t
}

// Lead implements plugin.Leader. It does nothing where there is no server.
func (t *tolerator) Lead() {
	if t.handle.KubeConfig() != nil {
		t.start()
	}
}

// Reserve starts the work in a scheduler that is built from the plugins alone, where nothing calls Lead. Only a leader reserves.
func (t *tolerator) Reserve(context.Context, fwk.CycleState, *v1.Pod, string) *fwk.Status {
	t.Lead()
	return nil
}

func (*tolerator) Unreserve(context.Context, fwk.CycleState, *v1.Pod, string) {}

// untolerated returns the lasting NoSchedule taints that one of the profile's bound pods does not tolerate on its node.
func (t *tolerator) untolerated(pod *v1.Pod) (*v1.Node, []v1.Taint) {
	if pod.Spec.SchedulerName != t.handle.ProfileName() || pod.DeletionTimestamp != nil {
		return nil, nil
	}
	node, err := t.nodes.Get(pod.Spec.NodeName)
	if err != nil {
		return nil, nil
	}
	return node, slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool {
		return taint.Effect != v1.TaintEffectNoSchedule || rules.IsConditionTaint(taint) || rules.Tolerates(pod.Spec.Tolerations, taint)
	})
}

// owed returns the tolerations that the pod lacks for lifted taints. Nothing was lifted for a pod that names its own node.
func (t *tolerator) owed(pod *v1.Pod) (tolerations []v1.Toleration, err error) {
	if template := t.templateOf(pod); template != nil && template.Spec.NodeName != "" {
		return nil, nil
	}
	node, taints := t.untolerated(pod)
	for _, taint := range taints {
		for _, lifter := range t.lifters() {
			if lifts, err := lifter.LiftsFor(pod, node, &taint); err != nil {
				return nil, err
			} else if lifts {
				tolerations = append(tolerations, rules.TolerationFor(taint))
			}
		}
	}
	return slices.Compact(tolerations), nil
}

func (t *tolerator) run(ctx context.Context) {
	// The client is not the scheduler's, whose rate limit is for bindings. That one was made from the same config.
	client := coreclient.NewForConfigOrDie(t.handle.KubeConfig())
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](time.Second, longestPause),
		&workqueue.TypedBucketRateLimiter[cache.ObjectName]{Limiter: rate.NewLimiter(rate.Every(retryInterval), workers)}))
	context.AfterFunc(ctx, queue.ShutDown)
	_, _ = plugin.OnEach(t.handle.SharedInformerFactory().Core().V1().Pods().Informer(), func(before, pod *v1.Pod) {
		if t.isNew(before, pod) {
			queue.AddAfter(cache.MetaObjectToName(pod), tolerateDelay)
		}
	}) // It fails only if the informer has stopped, and with it the scheduler.
	for range workers {
		go func() {
			for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
				patched, err := t.tolerate(ctx, client, name)
				if err != nil {
					queue.AddRateLimited(name)
				} else {
					queue.Forget(name)
				}
				for _, other := range t.record(ctx, name, patched, err) {
					queue.Add(other)
				}
				queue.Done(name)
			}
		}()
	}
}

// isNew takes in a change to a pod, and reports whether the pod may be owed a toleration and is not waiting for a retry.
func (t *tolerator) isNew(before, pod *v1.Pod) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if pod == nil {
		t.unscheduled.Delete(before.UID)
		return false
	}
	if _, taints := t.untolerated(pod); len(taints) == 0 {
		return false
	}
	// A binding sets this condition at once. A kubelet sets it only later.
	if _, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); scheduled == nil {
		t.unscheduled.Insert(pod.UID)
	}
	return !t.unscheduled.Has(pod.UID) && !t.failed.Has(cache.MetaObjectToName(pod))
}

// record takes in the result for a pod. If a retry has worked, the cause may be gone, and it returns the other pods that had failed.
func (t *tolerator) record(ctx context.Context, name cache.ObjectName, patched bool, err error) []cache.ObjectName {
	t.mu.Lock()
	defer t.mu.Unlock()
	retried := t.failed.Has(name)
	if t.failed.Delete(name); err == nil && retried && patched {
		defer t.failed.Clear()
		return t.failed.UnsortedList()
	} else if err == nil {
		return nil
	}
	t.failed.Insert(name)
	if reason := apierrors.ReasonForError(err); time.Since(t.logged[reason]) > longestPause && ctx.Err() == nil {
		t.logged[reason] = time.Now()
		klog.FromContext(ctx).Error(err, "Can't add the toleration for a lifted taint, so a descheduler may evict such pods", "pod", name)
	}
	return nil
}

// tolerate writes the whole list, so that a repeat changes nothing. The server refuses one that has gone stale.
func (t *tolerator) tolerate(ctx context.Context, client coreclient.CoreV1Interface, name cache.ObjectName) (patched bool, err error) {
	pod, _ := t.pods.Pods(name.Namespace).Get(name.Name) // A pod that is gone needs nothing.
	if pod == nil {
		return false, nil
	}
	owed, err := t.owed(pod)
	if len(owed) == 0 {
		return false, err
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Tolerations []v1.Toleration `json:"tolerations"`
		} `json:"spec"`
	}
	patch.Metadata.UID, patch.Spec.Tolerations = pod.UID, slices.Concat(pod.Spec.Tolerations, owed)
	data, err := json.Marshal(patch)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	_, err = client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, data, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}
