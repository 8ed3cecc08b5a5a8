package podcidr

import (
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
)

// networksAnnotation asks Multus for further networks. One of those running out says nothing of the node.
const networksAnnotation = "k8s.v1.cni.cncf.io/networks"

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
	if _, multihomed := pod.Annotations[networksAnnotation]; multihomed || record.recovered || pod.Spec.HostNetwork {
		node = ""
	}
	f.setCloses(refTo(pod), record, node)
}

func (f *failures) setCloses(ref podRef, record *failure, node string) {
	if record.closes == node {
		return
	}
	if record.closes != "" {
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
		stuck := stuckPods{ref: record.exhaustion}
		maps.Copy(stuck, f.on(node))
		f.byNode.Store(node, stuck)
	}
	record.closes = node
}
