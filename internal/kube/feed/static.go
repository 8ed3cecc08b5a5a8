package feed

import (
	"context"
	"reflect"

	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/kube"
)

// Static stands in for the API server, for plugins that run on a snapshot. It is not safe for concurrent use.
type Static struct {
	handlers map[reflect.Type][]func(object kube.Object, deleted bool)
}

type staticKey struct{}

// WithStatic returns a Static, and a context with which plugins are built to read from it.
func WithStatic(ctx context.Context) (context.Context, *Static) {
	static := &Static{handlers: map[reflect.Type][]func(kube.Object, bool){}}
	return context.WithValue(ctx, staticKey{}, static), static
}

// StaticOf returns the context's Static, or nil.
func StaticOf(ctx context.Context) *Static {
	static, _ := ctx.Value(staticKey{}).(*Static)
	return static
}

// Send hands an object to the plugins that read its kind, and reports whether there are any.
func (s *Static) Send(object kube.Object, deleted bool) bool {
	handlers := s.handlers[reflect.TypeOf(object)]
	for _, handle := range handlers {
		handle(object, deleted)
	}
	return len(handlers) > 0
}

// Offline reports whether there is no server to read from. If so, handle is given the objects of the kind that the
// context's Static is sent.
func Offline(ctx context.Context, config *rest.Config, kind *kube.Kind, handle func(object kube.Object, deleted bool)) bool {
	static := StaticOf(ctx)
	if static != nil {
		goType := reflect.TypeOf(kind.Example)
		static.handlers[goType] = append(static.handlers[goType], handle)
	}
	return static != nil || config == nil
}
