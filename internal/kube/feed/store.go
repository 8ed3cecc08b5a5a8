package feed

import (
	"context"
	"maps"
	"reflect"
	"sync"
)

// store holds the parsed objects of one resource, and the value made from them.
type store[Item, Value any] struct {
	collect func(map[string]Item) Value
	changed func()
	// settled is closed once there is a first answer, good or bad.
	settled chan struct{}
	settle  sync.Once

	mu    sync.Mutex
	items map[string]Item
	value Value
	stale bool
	err   error
}

func newStore[Item, Value any](collect func(map[string]Item) Value, changed func(), err error) *store[Item, Value] {
	return &store[Item, Value]{
		collect: collect, changed: changed, settled: make(chan struct{}),
		items: map[string]Item{}, stale: true, err: err,
	}
}

func (s *store[Item, Value]) Current(ctx context.Context) (Value, error) {
	select {
	case <-s.settled:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Collecting on demand makes a burst of changes cost one pass.
	if s.stale {
		s.value, s.stale = s.collect(maps.Clone(s.items)), false
	}
	return s.value, s.err
}

// edit runs change under the lock, and announces it if it reports a difference.
func (s *store[Item, Value]) edit(change func() bool) bool {
	s.mu.Lock()
	differs := change()
	s.stale = s.stale || differs
	s.mu.Unlock()
	select {
	case <-s.settled:
		if differs {
			s.changed()
		}
	default:
		// No cycle has had a value yet, so no pod waits on one.
	}
	return differs
}

func (s *store[Item, Value]) put(name string, item Item) {
	s.edit(func() bool {
		if known, found := s.items[name]; found && reflect.DeepEqual(known, item) {
			return false
		}
		s.items[name] = item
		return true
	})
}

// removeIf drops the items that gone reports.
func (s *store[Item, Value]) removeIf(gone func(name string, item Item) bool) {
	s.edit(func() bool {
		before := len(s.items)
		maps.DeleteFunc(s.items, gone)
		return len(s.items) != before
	})
}

func (s *store[Item, Value]) remove(name string) {
	s.edit(func() bool {
		_, found := s.items[name]
		delete(s.items, name)
		return found
	})
}

func (s *store[Item, Value]) size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.items)
}

func (s *store[Item, Value]) lastErr() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// setErr records why the items are incomplete, or nil, and reports whether that is news.
func (s *store[Item, Value]) setErr(err error) bool {
	return s.edit(func() bool {
		same := (err == nil) == (s.err == nil) && (err == nil || err.Error() == s.err.Error())
		s.err = err
		return !same
	})
}

// release lets Current return.
func (s *store[Item, Value]) release() {
	s.settle.Do(func() { close(s.settled) })
}

// NoWait returns a context with which Current answers at once, even at start-up.
func NoWait(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}
