package plugin

import (
	"sync"
	"sync/atomic"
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
