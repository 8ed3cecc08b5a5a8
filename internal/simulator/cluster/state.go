// Package cluster holds what kubectl-berth knows of a cluster, read once from a server or from files.
package cluster

import (
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Object is a pointer to an API type.
type Object = kube.Object

// State is a cluster at one moment. Its objects are shared: replace them, and never change them.
type State struct {
	// Origin says where the state came from, in words.
	Origin string
	// Observed is set for a server or a snapshot of one. What such a state lacks, Gaps apart, does not exist.
	Observed bool
	// ServerVersion is the Kubernetes version whose APIs the server offers, such as v1.34.3. Plain files have none.
	ServerVersion string
	// Now is when the state was read. A snapshot's times are moved forward to match.
	Now time.Time
	// Berth is how Berth is set up.
	Berth Installation
	// Listed names the resources that the server was asked for. An older release's snapshot does not say.
	Listed []string
	// Gaps is what could not be read.
	Gaps []Gap
	// Notes is whatever else a reader of the answer should know.
	Notes text.Notes
	// PodsMade is how many pods have been made up from workloads' templates, and BytesMade about how much memory they take.
	PodsMade, BytesMade int

	// objects holds them by type, namespace and name.
	objects map[reflect.Type]map[string]map[string]Object
	// controlled is nil until it is first needed.
	controlled map[types.UID]sets.Set[Object]
	watchers   []func(before, after Object)
	// undos holds what reverses each change that was made since the first of the open trials began.
	undos  []func()
	trials int
}

// Gap is a resource that could not be read in full.
type Gap struct {
	Resource string `json:"resource"`
	// Text gives the cause, and what is missing from the answer.
	Text string `json:"text"`
}

// New returns a state that holds the objects.
func New(objects ...Object) *State {
	s := &State{Now: time.Now(), objects: map[reflect.Type]map[string]map[string]Object{}}
	for _, object := range objects {
		s.Put(object)
	}
	return s
}

// Clone returns a state whose objects can be replaced without touching this one. It has no watchers and no open trial.
func (s *State) Clone() *State {
	clone := *s
	clone.Notes, clone.controlled, clone.watchers, clone.undos, clone.trials = slices.Clone(s.Notes), nil, nil, nil, 0
	clone.objects = map[reflect.Type]map[string]map[string]Object{}
	for goType := range s.objects {
		for object := range s.ofType(goType) {
			clone.Put(object)
		}
	}
	return &clone
}

// NameOf returns an object's namespace and name.
func NameOf(object Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Watch has changed called after each change from now on. Either of its arguments may be nil.
func (s *State) Watch(changed func(before, after Object)) { s.watchers = append(s.watchers, changed) }

// Put adds an object, and returns the one that it replaces or nil.
func (s *State) Put(object Object) Object {
	replaced := s.Find(object)
	s.change(replaced, object)
	s.OnUndo(func() { s.change(object, replaced) })
	return replaced
}

// Remove drops the object of that kind and name, if there is one.
func (s *State) Remove(object Object) {
	if removed := s.Find(object); removed != nil {
		s.change(removed, nil)
		s.OnUndo(func() { s.change(nil, removed) })
	}
}

func (s *State) change(before, after Object) {
	if after == nil {
		delete(s.objects[reflect.TypeOf(before)][before.GetNamespace()], before.GetName())
	} else {
		mapUnder(mapUnder(s.objects, reflect.TypeOf(after)), after.GetNamespace())[after.GetName()] = after
	}
	s.reindex(before, after)
	for _, changed := range s.watchers {
		changed(before, after)
	}
}

func mapUnder[K comparable, V any](outer map[K]map[string]V, key K) map[string]V {
	if outer[key] == nil {
		outer[key] = map[string]V{}
	}
	return outer[key]
}

func (s *State) ofType(goType reflect.Type) iter.Seq[Object] {
	return func(yield func(Object) bool) {
		for _, byName := range s.objects[goType] {
			for _, object := range byName {
				if !yield(object) {
					return
				}
			}
		}
	}
}

// ControlledBy returns the objects of one type whose controller has the UID, in no order.
func ControlledBy[T Object](s *State, controller types.UID) iter.Seq[T] {
	if s.controlled == nil {
		s.controlled = map[types.UID]sets.Set[Object]{}
		for goType := range s.objects {
			for object := range s.ofType(goType) {
				s.reindex(nil, object)
			}
		}
	}
	return func(yield func(T) bool) {
		for object := range s.controlled[controller] {
			if typed, is := object.(T); is && !yield(typed) {
				return
			}
		}
	}
}

func (s *State) reindex(before, after Object) {
	if s.controlled == nil {
		return
	}
	if before != nil && metav1.GetControllerOfNoCopy(before) != nil {
		s.controlled[metav1.GetControllerOfNoCopy(before).UID].Delete(before)
	}
	if after != nil && metav1.GetControllerOfNoCopy(after) != nil {
		uid := metav1.GetControllerOfNoCopy(after).UID
		if s.controlled[uid] == nil {
			s.controlled[uid] = sets.New[Object]()
		}
		s.controlled[uid].Insert(after)
	}
}

// Find returns the state's object of the same kind and name, or nil.
func (s *State) Find(like Object) Object {
	return s.objects[reflect.TypeOf(like)][like.GetNamespace()][like.GetName()]
}

// Lookup is Get for a kind that is known only at run time.
func (s *State) Lookup(kind *Kind, namespace, name string) Object {
	return s.objects[reflect.TypeOf(kind.Example)][namespace][name]
}

// Get returns one object, or nil.
func Get[T Object](s *State, namespace, name string) T {
	object, _ := s.objects[reflect.TypeFor[T]()][namespace][name].(T)
	return object
}

// All returns the objects of one type, in order of namespace and name.
func All[T Object](s *State) []T {
	return Where(s, func(T) bool { return true })
}

// Where is All for the objects that keep accepts.
func Where[T Object](s *State, keep func(T) bool) []T {
	return sorted(s.ofType(reflect.TypeFor[T]()), keep)
}

// In is All for one namespace.
func In[T Object](s *State, namespace string) []T {
	return sorted(maps.Values(s.objects[reflect.TypeFor[T]()][namespace]), func(T) bool { return true })
}

func sorted[T Object](objects iter.Seq[Object], keep func(T) bool) []T {
	var found []T
	for object := range objects {
		if keep(object.(T)) {
			found = append(found, object.(T))
		}
	}
	slices.SortFunc(found, kube.ByName)
	return found
}

// OfKind is All for a kind that is known only at run time.
func (s *State) OfKind(kind *Kind) []Object {
	return slices.SortedFunc(s.ofType(reflect.TypeOf(kind.Example)), kube.ByName)
}

// Hides reports whether any of the resources could not be read in full.
func (s *State) Hides(resources ...string) bool {
	return slices.ContainsFunc(s.Gaps, func(gap Gap) bool { return slices.Contains(resources, gap.Resource) })
}

// HoldsAll reports whether the state is known to have every object of the examples' kinds.
func (s *State) HoldsAll(examples ...Object) bool {
	return !slices.ContainsFunc(examples, func(example Object) bool {
		resource := KindOf(example).String()
		return !slices.Contains(s.Listed, resource) || s.Hides(resource)
	})
}

// Notef adds a note, unless it is there already.
func (s *State) Notef(format string, args ...any) { s.Notes.Add(fmt.Sprintf(format, args...)) }

// Caveats returns the gaps and the notes, in words.
func (s *State) Caveats() []string {
	return append(text.Map(s.Gaps, func(gap Gap) string { return gap.Text }), s.Notes...)
}

// Pools compiles the state's DedicatedPool objects.
func (s *State) Pools() *pools.Set {
	return pools.NewSet(text.Map(All[*v1alpha1.DedicatedPool](s), pools.Compile)...)
}

// Trial is a run of changes to a State that can be undone together. It is used like a database's transaction:
//
//	trial := state.Try()
//	defer trial.Undo()
//	...
//	trial.Keep()
//
// Trials may nest. What an inner one keeps is still undone with the outer one.
type Trial struct {
	// state is nil once the trial has ended.
	state *State
	start int
}

// Try starts a Trial.
func (s *State) Try() *Trial {
	s.trials++
	return &Trial{s, len(s.undos)}
}

// OnUndo records how to reverse a change that was made beside the state, such as in a plugin's cache.
func (s *State) OnUndo(undo func()) {
	if s.trials > 0 {
		s.undos = append(s.undos, undo)
	}
}

// Keep ends the trial, and leaves its changes in place.
func (t *Trial) Keep() {
	if t.state.trials--; t.state.trials == 0 {
		t.state.undos = nil
	}
	t.state = nil
}

// Undo ends the trial and reverses its changes. After Keep or another Undo, it does nothing.
func (t *Trial) Undo() {
	s := t.state
	if s == nil {
		return
	}
	for _, undo := range slices.Backward(s.undos[t.start:]) {
		undo()
	}
	s.undos = slices.Delete(s.undos, t.start, len(s.undos))
	t.Keep()
}
