package plugin

import (
	"maps"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Memo maps names to values derived from an input. Informers replace an object and never change it, so an input
// made of pointers is equal to the last one exactly when nothing has changed. The zero value is ready for
// concurrent use.
type Memo[Input comparable, Value any] struct {
	entries sync.Map
	size    atomic.Int64
}

type entry[Input comparable, Value any] struct {
	input Input
	value Value
}

// Get returns derive(input), which it calls only if name was last seen with another input.
func (c *Memo[Input, Value]) Get(name string, input Input, derive func(Input) Value) Value {
	if stored, found := c.entries.Load(name); found {
		if known := stored.(*entry[Input, Value]); known.input == input {
			return known.value
		}
	}
	fresh := &entry[Input, Value]{input, derive(input)}
	if _, replaced := c.entries.Swap(name, fresh); !replaced {
		c.size.Add(1)
	}
	return fresh.value
}

// Trim starts afresh once the cache holds about twice as many names as are live, so that deleted objects
// can't pile up.
func (c *Memo[Input, Value]) Trim(live int) {
	const slack = 64
	if c.size.Load() > int64(2*live+slack) {
		c.entries.Clear()
		c.size.Store(0)
	}
}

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
