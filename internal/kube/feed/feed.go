// Package feed follows custom resources whose CRD may come and go. It reads in the background, so that a scheduling
// cycle makes no API call.
package feed

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/kube"
)

// Feed is a value that is kept up to date.
type Feed[T any] interface {
	// Current returns the latest value, which the caller must not change. It blocks only at start-up, for a
	// bounded time. With an error, the value is the last one known, and may be incomplete.
	Current(ctx context.Context) (T, error)
}

// Source describes a cluster-scoped custom resource, and how its objects become a value.
type Source[Item, Value any] struct {
	Kind *kube.Kind
	// Interval, if set, is how often a resource that is served is checked for still being so.
	Interval time.Duration
	// Parse reads an object from a server, and FromObject one from a Static.
	Parse      func(*Object) Item
	FromObject func(kube.Object) Item
	Collect    func(byName map[string]Item) Value
}

// Follow follows a custom resource until ctx ends, and calls changed after each change that follows its first value.
func Follow[Item, Value any](ctx context.Context, config *rest.Config, changed func(), from Source[Item, Value]) (Feed[Value], error) {
	static := newStore(from.Collect, func() {}, nil)
	static.release()
	offline := Offline(ctx, config, from.Kind, func(object kube.Object, deleted bool) {
		if deleted {
			static.remove(object.GetName())
		} else {
			static.put(object.GetName(), from.FromObject(object))
		}
	})
	if offline {
		return static, nil
	}
	return follow(ctx, config, changed, from)
}
