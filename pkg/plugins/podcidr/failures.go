package podcidr

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/pools"
)

// networksAnnotation asks Multus for further networks. One of those running out says nothing of the node.
const networksAnnotation = "k8s.v1.cni.cncf.io/networks"

// podENI asks the AWS CNI for an interface of the pod's own. It reports the lack of one as a lack of addresses.
const podENI = "vpc.amazonaws.com/pod-eni"

type podRef struct {
	types.NamespacedName
	uid types.UID
}

func refTo(pod *v1.Pod) podRef {
	return podRef{types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, pod.UID}
}

// stuckPods is the pods to which one node's CNI could give no address. It is replaced, and never changed.
type stuckPods map[podRef]exhaustion

// failures joins sandbox events with their pods, to tell which nodes' CNIs have run out of addresses.
type failures struct {
	pods corelisters.PodLister
	// abandoned is told of a stuck pod that has gone. It closes its node until release is called.
	abandoned func(podRef)
	reopened  func()

	// byNode maps a node's name to its stuckPods. Filter reads it without the lock.
	byNode sync.Map

	mu      sync.Mutex
	byEvent map[types.NamespacedName]podRef
	byPod   map[podRef]*failure
}

// failure is what is known of a pod that an event names.
type failure struct {
	exhaustion
	events int
	// recovered is set once the pod has had an IP since its last event, since a pod that ends may drop it again.
	recovered bool
	gone      bool
	// closes is the name of the node that it keeps closed, if any.
	closes string
}

func newFailures(pods corelisters.PodLister, reopened func()) *failures {
	return &failures{
		pods: pods, reopened: reopened, abandoned: func(podRef) {},
		byEvent: map[types.NamespacedName]podRef{}, byPod: map[podRef]*failure{},
	}
}

func (f *failures) on(node string) stuckPods {
	stored, _ := f.byNode.Load(node)
	stuck, _ := stored.(stuckPods)
	return stuck
}

// since is on, less what was reported before the node registered: that was of a predecessor with the same name.
func (f *failures) since(node *v1.Node) stuckPods {
	stuck := f.on(node.Name)
	if len(stuck) > 0 {
		stuck = maps.Clone(stuck)
		maps.DeleteFunc(stuck, func(_ podRef, report exhaustion) bool {
			return !report.at.IsZero() && report.at.Before(node.CreationTimestamp.Time)
		})
	}
	return stuck
}

// forget reopens a node that has gone, until its successor reports a failure of its own.
func (f *failures) forget(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ref := range f.on(node) {
		f.byPod[ref].recovered = true
		f.setCloses(ref, f.byPod[ref], "")
	}
}

// observeEvent takes in an event that is new, repeated or deleted.
func (f *failures) observeEvent(event *v1.Event, deleted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := types.NamespacedName{Namespace: event.Namespace, Name: event.Name}
	previous, known := f.byEvent[key]
	delete(f.byEvent, key)

	if found, ok := exhaustionIn(event); ok && !deleted {
		// Whoever may write events in one namespace can speak only for its pods.
		ref := podRef{types.NamespacedName{Namespace: event.Namespace, Name: event.InvolvedObject.Name}, event.InvolvedObject.UID}
		if f.byPod[ref] == nil {
			f.byPod[ref] = &failure{}
		}
		record := f.byPod[ref]
		f.byEvent[key], record.exhaustion, record.recovered = ref, found, false
		record.events++
		if pod, err := f.pods.Pods(ref.Namespace).Get(ref.Name); err == nil && pod.UID == ref.uid {
			f.judge(record, pod)
		}
	}
	if known {
		record := f.byPod[previous]
		record.events--
		if record.events == 0 && (!record.gone || record.closes == "") {
			f.setCloses(previous, record, "")
			delete(f.byPod, previous)
		}
	}
}

// observePod takes in a pod's latest state, which is its last if it has gone.
func (f *failures) observePod(pod *v1.Pod, gone bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record := f.byPod[refTo(pod)]
	if record == nil {
		return
	}
	f.judge(record, pod)
	record.gone = gone
	if gone && record.closes != "" {
		f.abandoned(refTo(pod))
	}
}

// release ends the hold of a pod that has gone.
func (f *failures) release(ref podRef) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if record := f.byPod[ref]; record != nil {
		f.setCloses(ref, record, "")
		if record.events == 0 {
			delete(f.byPod, ref)
		}
	}
}

func (f *failures) judge(record *failure, pod *v1.Pod) {
	record.recovered = record.recovered || hasIP(pod)
	node := pod.Spec.NodeName
	if _, multihomed := pod.Annotations[networksAnnotation]; multihomed || pools.Requests(pod, podENI) || record.recovered || pod.Spec.HostNetwork {
		node = ""
	}
	f.setCloses(refTo(pod), record, node)
}

func (f *failures) setCloses(ref podRef, record *failure, node string) {
	if record.closes == node && (node == "" || f.on(node)[ref] == record.exhaustion) {
		return
	}
	if record.closes != "" && record.closes != node {
		stuck := maps.Clone(f.on(record.closes))
		delete(stuck, ref)
		if len(stuck) > 0 {
			f.byNode.Store(record.closes, stuck)
		} else {
			f.byNode.Delete(record.closes)
			f.reopened()
		}
	}
	if node != "" {
		stuck := stuckPods{}
		maps.Copy(stuck, f.on(node))
		stuck[ref] = record.exhaustion
		f.byNode.Store(node, stuck)
	}
	record.closes = node
}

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

// allocator is the part of a CNI that hands out addresses.
type allocator struct {
	name string
	// phrases come from its errors for having no address to give, in present and past releases.
	phrases []string
	// advice says how to get addresses back.
	advice string
}

// allocators is searched in order: Calico's message can also hold one of Azure's phrases.
var allocators = []*allocator{{
	// containernetworking/plugins, plugins/ipam/host-local/backend/allocator
	name: "host-local", phrases: []string{"no IP addresses available"},
	advice: "To clear a leak, look in /var/lib/cni/networks/ on the node, where each lease is a file named after its address, " +
		"and delete those that no pod has",
}, {
	// projectcalico/calico, libcalico-go/lib/ipam and cni-plugin/pkg/ipamplugin
	name: "Calico", phrases: []string{"Assigned 0 out of 1 requested", "No IPs available in pools", "IPAM allocated only 0", "per host block limit"},
	advice: "To clear a leak, run calicoctl ipam check and release what it finds. If nothing has leaked, add an IPPool",
}, {
	// cilium/cilium, pkg/ipam
	name: "Cilium", phrases: []string{"range is full", "CIDR ranges are exhausted", "no IPs currently available", "No more IPs available"},
	advice: "To find a leak, run cilium-dbg status --all-addresses in the node's agent, and to clear it restart that agent. " +
		"If nothing has leaked, enlarge the pool or subnet",
}, {
	// aws/amazon-vpc-cni-k8s, cmd/routed-eni-cni-plugin
	name: "the AWS VPC CNI", phrases: []string{"failed to assign an IP address to container", "no available IP/Prefix addresses"},
	advice: "Check the subnet's free addresses and the instance's limit on network interfaces. " +
		"/var/log/aws-routed-eni/ipamd.log on the node tells those from a leak, which replacing the node clears",
}, {
	// Azure/azure-container-networking, cns/restserver and ipam
	name: "Azure CNI", phrases: []string{"not enough IPs available", "no IPs available", "no more free IPs", "No available address"},
	advice: "Check the subnet's free addresses. If it has some, the node has a leak, which reimaging it clears",
}, {
	// k8snetworkplumbingwg/whereabouts, pkg/allocate
	name: "Whereabouts", phrases: []string{"Could not allocate IP in range"},
	advice: "To clear a leak, run Whereabouts' reconciler. If nothing has leaked, enlarge the range",
}}

const reasonNoSandbox = "FailedCreatePodSandBox"

// exhaustion is an allocator's report that it has no address.
type exhaustion struct {
	*allocator
	phrase string
	// at is when it was last reported.
	at time.Time
}

// exhaustionIn returns what an event reports, if it says that a pod could get no address.
func exhaustionIn(event *v1.Event) (exhaustion, bool) {
	if event.Reason != reasonNoSandbox || event.InvolvedObject.Kind != "Pod" {
		return exhaustion{}, false
	}
	message := strings.ToLower(event.Message)
	for _, a := range allocators {
		for _, phrase := range a.phrases {
			if strings.Contains(message, strings.ToLower(phrase)) {
				return exhaustion{a, phrase, kube.LastSeen(event)}, true
			}
		}
	}
	return exhaustion{}, false
}

// trimEvent keeps only what the rule reads of a sandbox event, whose message can quote anything.
func trimEvent(event *v1.Event) {
	if event.Reason != reasonNoSandbox {
		return
	}
	found, _ := exhaustionIn(event)
	about := event.InvolvedObject
	*event = v1.Event{
		TypeMeta:       event.TypeMeta,
		ObjectMeta:     metav1.ObjectMeta{Namespace: event.Namespace, Name: event.Name, UID: event.UID, ResourceVersion: event.ResourceVersion},
		InvolvedObject: v1.ObjectReference{Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: about.UID},
		Type:           event.Type, Reason: event.Reason, Message: found.phrase, LastTimestamp: metav1.NewTime(found.at),
	}
}
