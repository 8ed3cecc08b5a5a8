// Package cluster holds what kubectl-berth knows of a cluster, read once from a server or from files.
package cluster

import (
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules/pools"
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
	Notes []string
	// PodsMade is how many pods have been made up from workloads' templates, and BytesMade about how much memory they take.
	PodsMade, BytesMade int

	objects map[reflect.Type]map[types.NamespacedName]Object
	// controlled is nil until it is first needed.
	controlled map[types.UID]sets.Set[Object]
}

// Gap is a resource that could not be read in full.
type Gap struct {
	Resource string `json:"resource"`
	// Text gives the cause, and what is missing from the answer.
	Text string `json:"text"`
}

// New returns a state that holds the objects.
func New(objects ...Object) *State {
	s := &State{Now: time.Now(), objects: map[reflect.Type]map[types.NamespacedName]Object{}}
	for _, object := range objects {
		s.Put(object)
	}
	return s
}

// Clone returns a state whose objects can be replaced without touching this one.
func (s *State) Clone() *State {
	clone := *s
	clone.Notes, clone.controlled = slices.Clone(s.Notes), nil
	clone.objects = make(map[reflect.Type]map[types.NamespacedName]Object, len(s.objects))
	for goType, byName := range s.objects {
		clone.objects[goType] = maps.Clone(byName)
	}
	return &clone
}

// NameOf returns an object's namespace and name.
func NameOf(object Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Put adds an object, and returns the one that it replaces or nil.
func (s *State) Put(object Object) Object {
	goType := reflect.TypeOf(object)
	if s.objects[goType] == nil {
		s.objects[goType] = map[types.NamespacedName]Object{}
	}
	replaced := s.objects[goType][NameOf(object)]
	s.objects[goType][NameOf(object)] = object
	s.reindex(replaced, object)
	return replaced
}

// Remove drops the object of that kind and name, and returns it or nil.
func (s *State) Remove(object Object) Object {
	removed := s.Find(object)
	delete(s.objects[reflect.TypeOf(object)], NameOf(object))
	s.reindex(removed, nil)
	return removed
}

// Controlled returns the objects that an object controls, in no order.
func (s *State) Controlled(controller Object) iter.Seq[Object] {
	if s.controlled == nil {
		s.controlled = map[types.UID]sets.Set[Object]{}
		for _, ofKind := range s.objects {
			for _, object := range ofKind {
				s.reindex(nil, object)
			}
		}
	}
	return maps.Keys(s.controlled[controller.GetUID()])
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
	return s.objects[reflect.TypeOf(like)][NameOf(like)]
}

// Lookup is Get for a kind that is known only at run time.
func (s *State) Lookup(kind *Kind, namespace, name string) Object {
	return s.objects[reflect.TypeOf(kind.Example)][types.NamespacedName{Namespace: namespace, Name: name}]
}

// Get returns one object, or nil.
func Get[T Object](s *State, namespace, name string) T {
	object, _ := s.objects[reflect.TypeFor[T]()][types.NamespacedName{Namespace: namespace, Name: name}].(T)
	return object
}

// All returns the objects of one type, in order of namespace and name.
func All[T Object](s *State) []T {
	return Where(s, func(T) bool { return true })
}

// Where is All for the objects that keep accepts.
func Where[T Object](s *State, keep func(T) bool) []T {
	var found []T
	for _, object := range s.objects[reflect.TypeFor[T]()] {
		if keep(object.(T)) {
			found = append(found, object.(T))
		}
	}
	slices.SortFunc(found, func(a, b T) int { return ByName(a, b) })
	return found
}

// OfKind is All for a kind that is known only at run time.
func (s *State) OfKind(kind *Kind) []Object {
	return slices.SortedFunc(maps.Values(s.objects[reflect.TypeOf(kind.Example)]), ByName)
}

// ByName orders objects by namespace and name.
func ByName(a, b Object) int {
	if order := strings.Compare(a.GetNamespace(), b.GetNamespace()); order != 0 {
		return order
	}
	return strings.Compare(a.GetName(), b.GetName())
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
func (s *State) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.Notes, note) {
		s.Notes = append(s.Notes, note)
	}
}

// Caveats returns the gaps and the notes, in words.
func (s *State) Caveats() []string {
	var all []string
	for _, gap := range s.Gaps {
		all = append(all, gap.Text)
	}
	return append(all, s.Notes...)
}

// Pools compiles the state's DedicatedPool objects.
func (s *State) Pools() *pools.Set {
	var compiled []*pools.Pool
	for _, pool := range All[*v1alpha1.DedicatedPool](s) {
		compiled = append(compiled, pools.Compile(pool))
	}
	return pools.NewSet(compiled...)
}
