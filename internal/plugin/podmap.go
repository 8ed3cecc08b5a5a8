package plugin

import (
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PodMap holds a value for each of some waiting pods. It forgets those that are bound or gone as it grows, so it needs
// no event handler. It is safe for concurrent use.
type PodMap[T any] struct {
	pods corelisters.PodLister

	mu      sync.Mutex
	entries map[podKey]T
	// kept is how many entries were left by the last pruning.
	kept int
}

type podKey struct {
	namespace, name string
	uid             types.UID
}

func keyOf(pod *v1.Pod) podKey { return podKey{pod.Namespace, pod.Name, pod.UID} }

// NewPodMap returns an empty map.
func NewPodMap[T any](handle fwk.Handle) *PodMap[T] {
	return &PodMap[T]{pods: handle.SharedInformerFactory().Core().V1().Pods().Lister(), entries: map[podKey]T{}}
}

// Set stores the pod's value.
func (m *PodMap[T]) Set(pod *v1.Pod, value T) {
	const slack = 64
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.entries) > 2*m.kept+slack {
		m.prune()
	}
	m.entries[keyOf(pod)] = value
}

// Get returns the pod's value, if it has one.
func (m *PodMap[T]) Get(pod *v1.Pod) (T, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, found := m.entries[keyOf(pod)]
	return value, found
}

// Delete forgets the pod.
func (m *PodMap[T]) Delete(pod *v1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, keyOf(pod))
}

// Pods returns the latest version of each pod in the map that is still waiting.
func (m *PodMap[T]) Pods() []*v1.Pod {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.prune()
}

func (m *PodMap[T]) prune() (waiting []*v1.Pod) {
	maps.DeleteFunc(m.entries, func(key podKey, _ T) bool {
		pod, err := m.pods.Pods(key.namespace).Get(key.name)
		if err != nil || pod.UID != key.uid || pod.Spec.NodeName != "" {
			return true
		}
		waiting = append(waiting, pod)
		return false
	})
	m.kept = len(m.entries)
	return waiting
}
