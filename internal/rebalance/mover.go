package rebalance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubectl/pkg/drain"
	"k8s.io/kubectl/pkg/polymorphichelpers"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

const (
	pollInterval = 500 * time.Millisecond
	// startGrace is how long a request that was sent may take to show any effect.
	startGrace = 10 * time.Second
	// restartedAt is the annotation that kubectl rollout restart sets.
	restartedAt = "kubectl.kubernetes.io/restartedAt"
	// fieldManager must not start with "kubectl". Flux removes the fields of every such manager, which would restart the pods again.
	fieldManager = "berth"
)

// ErrChanged means that a move was not made, because its pod or workload is no longer as the plan saw it.
var ErrChanged = errors.New("the pod or its workload has changed since the plan")

// StopError says why a move did not work out, where no request has failed.
type StopError string

func (s StopError) Error() string { return string(s) }

// Record describes a move that is under way. It holds all that Await and Helped need, so that another process can finish it.
type Record struct {
	Pod v1.ObjectReference `json:"pod"`
	// Workload is the pod's Deployment, or else its controller.
	Workload v1.ObjectReference `json:"workload"`
	Cause    Cause              `json:"cause"`
	From     string             `json:"from"`
	FromTier rules.Tier         `json:"fromTier"`
	// To is empty if no node is expected to take the replacement.
	To string `json:"to,omitempty"`
	// Restart is set for a rolling restart, whose replacement has another controller.
	Restart bool `json:"restart,omitempty"`
	// WasReady is set if the replacement must be Ready for MinReadySeconds, and not only be bound.
	WasReady        bool  `json:"wasReady,omitempty"`
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`
	// Selector and Controller find the workload's pods, of which Before existed before the move.
	Selector   string      `json:"selector"`
	Controller types.UID   `json:"controller"`
	Before     []types.UID `json:"before"`
}

func (r Record) isAvailable(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && podutil.IsPodAvailable(pod, r.MinReadySeconds, metav1.Now())
}

// Mover makes every change to a live cluster. To move one pod, call Prepare, Start and then Await.
type Mover struct {
	Client kubernetes.Interface
	// EvictionTimeout bounds the wait for an eviction to be allowed, and Timeout that for the replacement.
	EvictionTimeout, Timeout time.Duration
	Progress                 func(line string)
}

func referenceTo(object cluster.Object) v1.ObjectReference {
	kind := cluster.KindOf(object)
	return v1.ObjectReference{APIVersion: kind.APIVersion, Kind: kind.Name, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}

// Prepare checks the move against the workload's pods as they are now. It changes nothing.
func (m *Mover) Prepare(ctx context.Context, move Move) (Record, error) {
	record := Record{
		Pod: referenceTo(move.pod), Workload: referenceTo(move.owner), Cause: move.cause, From: move.From, FromTier: move.fromTier, To: move.To,
		Restart: move.Restart != "", MinReadySeconds: move.others.MinReadySeconds, Selector: selectorOf(move.owner), Controller: kube.ControllerUID(move.pod),
	}
	if workload.RunsToEnd(move.pod) {
		record.To = "" // A Job may wait before it makes another pod, or make none.
	}
	replicas, err := m.replicas(ctx, record)
	if err != nil {
		return record, err
	}
	var current *v1.Pod
	available := 0
	for _, pod := range replicas {
		if record.Before = append(record.Before, pod.UID); pod.UID == move.pod.UID {
			current = pod
		} else if record.isAvailable(pod) {
			available++
		}
	}
	if current == nil || current.DeletionTimestamp != nil || rules.Protected(current) != "" || available < move.others.Available {
		return record, ErrChanged
	}
	record.WasReady = podutil.IsPodReady(current)
	return record, nil
}

// dryRun has the server admit a replacement, which brings in its webhooks and policies. Without the right to create pods, the
// plan's own admission has to do.
func (m *Mover) dryRun(ctx context.Context, move Move) error {
	if move.template == nil || move.To == "" {
		return nil
	}
	allowed, err := feed.Allowed(ctx, m.Client, authorizationv1.ResourceAttributes{Namespace: move.Namespace, Verb: "create", Resource: "pods"})
	if err != nil {
		return StopError(fmt.Sprintf("could not ask whether the replacement of %s can be created: %v", cluster.NameOf(move.pod), err))
	}
	if !allowed {
		return nil
	}
	template := move.template.DeepCopy()
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: move.owner.GetName() + "-", Labels: template.Labels, Annotations: template.Annotations}, Spec: template.Spec}
	// A StatefulSet's template lacks the volumes of its claims.
	for _, volume := range move.pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil && !slices.ContainsFunc(pod.Spec.Volumes, func(own v1.Volume) bool { return own.Name == volume.Name }) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
	_, err = m.Client.CoreV1().Pods(move.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	// An evicted pod gives its quota back, which the plan has counted.
	if err == nil || (move.Restart == "" && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")) {
		return nil
	}
	return StopError(fmt.Sprintf("the replacement of %s could not be created: %v", cluster.NameOf(move.pod), err))
}

// selectorOf spares the server a list of the whole namespace.
func selectorOf(owner cluster.Object) string {
	if _, selector, err := polymorphichelpers.SelectorsForObject(owner); err == nil {
		return selector.String()
	}
	return ""
}

// replicas returns the workload's unfinished pods.
func (m *Mover) replicas(ctx context.Context, record Record) ([]*v1.Pod, error) {
	list, err := m.Client.CoreV1().Pods(record.Pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: record.Selector})
	if err != nil {
		return nil, fmt.Errorf("listing the pods of namespace %s: %w", record.Pod.Namespace, err)
	}
	var replicas []*v1.Pod
	for i := range list.Items {
		pod := &list.Items[i]
		// A Deployment names each ReplicaSet after itself and the hash that labels its pods.
		ref, hash := metav1.GetControllerOfNoCopy(pod), pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		if ref != nil && !podutil.IsPodTerminal(pod) && (ref.UID == record.Controller || record.Restart && ref.Name == record.Workload.Name+"-"+hash) {
			replicas = append(replicas, pod)
		}
	}
	return replicas, nil
}

// Start evicts the pod, or restarts its Deployment. After ErrChanged or a StopError, nothing has been changed.
func (m *Mover) Start(ctx context.Context, move Move) error {
	if err := m.dryRun(ctx, move); err != nil {
		return err
	}
	var err error
	if move.Restart == "" {
		err = m.evict(ctx, move.pod)
	} else {
		// The resource version keeps this from acting on a strategy or a replica count that the plan has not seen.
		err = m.Patch(ctx, move.owner, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`,
			move.owner.GetResourceVersion(), restartedAt, time.Now().UTC().Format(time.RFC3339Nano)))
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return ErrChanged
	}
	return err
}

func (m *Mover) evict(ctx context.Context, pod *v1.Pod) error {
	var refusal string
	err := wait.PollUntilContextTimeout(ctx, 2*pollInterval, m.EvictionTimeout, true, func(context.Context) (bool, error) {
		// The request outlives the wait, so that it is known whether the pod was evicted.
		err := kube.Evict(ctx, m.Client, pod, false)
		if !apierrors.IsTooManyRequests(err) {
			return true, err
		}
		// A busy server and a webhook also answer 429.
		now := "the API server answers: " + err.Error()
		if apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
			now = "its disruption budget allows none"
		}
		if now != refusal {
			refusal = now
			m.Progress("      waiting to evict it: " + refusal)
		}
		return false, nil
	})
	switch {
	case err == nil:
		return nil
	case refusal != "" && wait.Interrupted(err) && ctx.Err() == nil:
		return StopError(fmt.Sprintf("no eviction of %s was allowed within %s: %s", cluster.NameOf(pod), m.EvictionTimeout, refusal))
	default:
		return fmt.Errorf("evicting %s: %w", cluster.NameOf(pod), err)
	}
}

// Await waits for the old pod to go, since the next move may need its room, and for its replacement to be available. It
// returns the replacement if it has seen one, and ErrChanged if the move turns out never to have started.
func (m *Mover) Await(ctx context.Context, record Record) (replacement *v1.Pod, err error) {
	began := time.Now()
	var listErr error
	timeout := m.Timeout + time.Duration(record.MinReadySeconds)*time.Second
	if record.Restart {
		timeout *= time.Duration(len(record.Before))
	}
	err = wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(polling context.Context) (bool, error) {
		replicas, err := m.replicas(polling, record)
		if polling.Err() == nil {
			listErr = err
		}
		if err != nil {
			return false, nil //nolint:nilerr // One failed list says nothing of the move.
		}
		var old *v1.Pod
		for _, pod := range replicas {
			switch {
			case pod.UID == record.Pod.UID, record.Restart && slices.Contains(record.Before, pod.UID):
				old = pod
			case !slices.Contains(record.Before, pod.UID) && pod.DeletionTimestamp == nil:
				replacement = pod
			}
		}
		if old != nil && old.DeletionTimestamp == nil && !record.Restart && time.Since(began) > startGrace {
			return false, ErrChanged
		}
		up := replacement != nil && replacement.Spec.NodeName != "" && (record.isAvailable(replacement) || !record.WasReady)
		return old == nil && (up || record.To == ""), nil
	})
	switch {
	case !wait.Interrupted(err) || ctx.Err() != nil:
		return replacement, err
	case listErr != nil:
		return replacement, listErr
	default:
		return replacement, StopError(fmt.Sprintf("%s/%s was not replaced by an available pod within %s", record.Pod.Namespace, record.Pod.Name, m.Timeout))
	}
}

// awaitBinding waits for a Pending pod to get a node, or to go.
func (m *Mover) awaitBinding(ctx context.Context, pod *v1.Pod) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, m.Timeout, true, func(ctx context.Context) (bool, error) {
		now, err := m.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && now.Spec.NodeName != "" {
			m.Progress(fmt.Sprintf("      %s has gone to %s", cluster.NameOf(pod), now.Spec.NodeName))
			return true, nil
		}
		return apierrors.IsNotFound(err), nil
	})
	if err != nil && ctx.Err() == nil {
		return StopError(fmt.Sprintf("%s is still Pending, %s after room was made for it", cluster.NameOf(pod), m.Timeout))
	}
	return err
}

// Helped reports whether the replacement is better placed than the old pod was. s must have been read after the move.
func Helped(s *simulator.Scheduler, record Record, replacement *v1.Pod) bool {
	if !record.Cause.changesTier() {
		return replacement == nil || replacement.Spec.NodeName != record.From
	}
	node := cluster.Get[*v1.Node](s.State, "", replacement.Spec.NodeName)
	return node != nil && s.Ranking(replacement).Tier(node) < record.FromTier
}

// Refused reports whether an error of Start's is the server's refusal, so that nothing can have changed.
func Refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// about points a request at one object.
func about(request *rest.Request, object cluster.Object) *rest.Request {
	kind := cluster.KindOf(object)
	return request.AbsPath(rest.DefaultVersionedAPIPath(dynamic.LegacyAPIPathResolverFunc(kind.GroupVersionKind()), kind.GroupVersionKind().GroupVersion())).
		Namespace(object.GetNamespace()).Resource(kind.Resource).Name(object.GetName()).SetHeader("Accept", runtime.ContentTypeJSON)
}

// Patch changes a workload.
func (m *Mover) Patch(ctx context.Context, workload cluster.Object, patchType types.PatchType, patch []byte) error {
	err := about(m.Client.CoreV1().RESTClient().Patch(patchType), workload).Param("fieldManager", fieldManager).Body(patch).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("changing %s in namespace %s: %w", cluster.Ref(workload), workload.GetNamespace(), err)
	}
	return nil
}

// AwaitRollout waits as kubectl rollout status does.
func (m *Mover) AwaitRollout(ctx context.Context, workload cluster.Object) error {
	viewer, err := polymorphichelpers.StatusViewerFor(cluster.KindOf(workload).GroupVersionKind().GroupKind())
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, pollInterval, m.Timeout, true, func(ctx context.Context) (bool, error) {
		var current unstructured.Unstructured
		data, err := about(m.Client.CoreV1().RESTClient().Get(), workload).DoRaw(ctx)
		if err != nil || current.UnmarshalJSON(data) != nil {
			return false, nil //nolint:nilerr // One failed read says nothing of the rollout.
		}
		_, done, err := viewer.Status(&current, 0)
		return done, err
	})
}

const (
	// HeldAnnotation marks a node that is cordoned while room is made on it. Its value names the pod that the room is for.
	HeldAnnotation = "berth.dev/making-room-for"
	// holdManager owns such a cordon by server-side apply. The server then lifts it only if no one else has set it too.
	holdManager    = "berth-room"
	releaseTimeout = 30 * time.Second
)

func isMarkedHeld(node *v1.Node) bool { return metav1.HasAnnotation(node.ObjectMeta, HeldAnnotation) }

// IsHeld reports whether the node's cordon is one that was set to make room. A file that does not show who set what is taken at its word.
func IsHeld(node *v1.Node) bool {
	if !node.Spec.Unschedulable || !isMarkedHeld(node) {
		return false
	}
	own, err := corev1apply.ExtractNode(node, holdManager)
	return err == nil && (own.Annotations == nil || own.Spec != nil)
}

// hold cordons a node for as long as room is made on it. The UID keeps the request from creating a node that has gone.
func (m *Mover) hold(ctx context.Context, node *v1.Node, pod string) error {
	held := corev1apply.Node(node.Name).WithUID(node.UID).WithAnnotations(map[string]string{HeldAnnotation: pod}).WithSpec(corev1apply.NodeSpec().WithUnschedulable(true))
	if _, err := m.Client.CoreV1().Nodes().Apply(ctx, held, metav1.ApplyOptions{FieldManager: holdManager, Force: true}); err != nil {
		return fmt.Errorf("cordoning %s to make room: %w", node.Name, err)
	}
	m.Progress(fmt.Sprintf("cordoned %s while room is made for %s", node.Name, pod))
	return nil
}

// release undoes hold. It goes ahead after an interrupt, and tries again for a while if the server does not answer.
func (m *Mover) release(ctx context.Context, node *v1.Node) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	mayPass := func(err error) bool { return !Refused(err) && !apierrors.IsConflict(err) }
	err := retry.OnError(wait.Backoff{Duration: pollInterval, Factor: 2, Steps: 5}, mayPass, func() error {
		_, err := m.Client.CoreV1().Nodes().Apply(ctx, corev1apply.Node(node.Name).WithUID(node.UID), metav1.ApplyOptions{FieldManager: holdManager})
		return err
	})
	// A conflict means that the node has gone.
	if err != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("%s may stay cordoned until the next run, or kubectl uncordon: %w", node.Name, err)
	}
	m.Progress("lifted Berth's cordon of " + node.Name)
	return nil
}

// cordon closes a node until someone uncordons it.
func (m *Mover) cordon(ctx context.Context, name string) error {
	node, err := m.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		err = drain.RunCordonOrUncordon(&drain.Helper{Ctx: ctx, Client: m.Client}, node, true)
	}
	if err != nil {
		return fmt.Errorf("cordoning %s: %w", name, err)
	}
	m.Progress("cordoned " + name)
	return nil
}
