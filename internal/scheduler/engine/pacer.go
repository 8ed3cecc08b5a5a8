package engine

import (
	"context"
	"time"
)

const (
	// bindingsInFlight leaves room for events and watches among the 100 streams of one connection to an API server.
	bindingsInFlight = 32
	slowBinding      = time.Second
)

// pacer bounds the bindings in flight, and the scheduling loop waits its turn behind them. The loop can outrun an API
// server, and thousands of requests at once would each open a connection and pay for a TLS handshake.
type pacer chan struct{}

// enter waits for a place, and returns the function that gives it up. A slow request loses its place, so that pods
// stuck in an admission webhook can't hold up the rest.
func (p pacer) enter(ctx context.Context) (leave func()) {
	select {
	case p <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	slow := time.AfterFunc(slowBinding, func() { <-p })
	return func() {
		if slow.Stop() {
			<-p
		}
	}
}
