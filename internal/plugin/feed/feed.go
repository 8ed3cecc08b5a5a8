// Package feed brings the plugins what the scheduler's own informers don't carry: pools, Cilium's ranges and
// measured usage. It reads in the background, so that a scheduling cycle makes no API call.
package feed

import (
	"cmp"
	"context"
	"encoding/json"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules/podips"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Feed is a value that is kept up to date.
type Feed[T any] interface {
	// Current returns the latest value, which the caller must not change. It blocks only at start-up, for a
	// bounded time. With an error, the value is incomplete.
	Current(ctx context.Context) (T, error)
}

// CiliumNodes holds CiliumNode objects by name.
type CiliumNodes map[string]*podips.CiliumNode

// Fixed stands in for the API server, for plugins that run on a snapshot.
type Fixed struct {
	Pools  *pools.Set
	Cilium CiliumNodes
	Usage  Samples
	// ChangingPools, if set, takes the place of Pools.
	ChangingPools Feed[*pools.Set]
}

type fixedKey struct{}

// WithFixed makes the plugins that are built with the returned context read from fixed.
func WithFixed(ctx context.Context, fixed Fixed) context.Context {
	return context.WithValue(ctx, fixedKey{}, fixed)
}

// offline reports whether there is no server to read from, and what to use instead.
func offline(ctx context.Context, config *rest.Config) (Fixed, bool) {
	fixed, found := ctx.Value(fixedKey{}).(Fixed)
	if fixed.ChangingPools == nil {
		fixed.ChangingPools = constant[*pools.Set]{cmp.Or(fixed.Pools, pools.NewSet())}
	}
	return fixed, found || config == nil
}

type constant[T any] struct{ value T }

func (c constant[T]) Current(context.Context) (T, error) { return c.value, nil }

// Pools follows the cluster's DedicatedPool objects until ctx ends, and calls changed after each change.
func Pools(ctx context.Context, config *rest.Config, changed func()) (Feed[*pools.Set], error) {
	if fixed, ok := offline(ctx, config); ok {
		return fixed.ChangingPools, nil
	}
	return follow(ctx, config, changed, source[*pools.Pool, *pools.Set]{
		kind:     v1alpha1.GroupVersion.WithKind("DedicatedPool"),
		resource: "dedicatedpools",
		parse: func(name string, spec json.RawMessage) *pools.Pool {
			pool := pools.Parse(name, spec)
			if pool.Broken != nil {
				klog.FromContext(ctx).Error(pool.Broken, "A DedicatedPool can't be evaluated, so its nodes admit no one", "pool", name)
			}
			return pool
		},
		collect: func(byName map[string]*pools.Pool) *pools.Set {
			all := make([]*pools.Pool, 0, len(byName))
			for _, pool := range byName {
				all = append(all, pool)
			}
			return pools.NewSet(all...)
		},
	})
}

// Cilium follows the cluster's CiliumNode objects until ctx ends, and calls changed when a range changes.
func Cilium(ctx context.Context, config *rest.Config, changed func()) (Feed[CiliumNodes], error) {
	if fixed, ok := offline(ctx, config); ok {
		return constant[CiliumNodes]{fixed.Cilium}, nil
	}
	return follow(ctx, config, changed, source[*podips.CiliumNode, CiliumNodes]{
		kind:     kube.CiliumNodeKind,
		resource: "ciliumnodes",
		parse:    func(_ string, spec json.RawMessage) *podips.CiliumNode { return ParseCiliumNode(spec) },
		collect:  func(byName map[string]*podips.CiliumNode) CiliumNodes { return byName },
	})
}

// ParseCiliumNode reads a CiliumNode's spec. One that can't be read has no ranges.
func ParseCiliumNode(spec json.RawMessage) *podips.CiliumNode {
	var parsed struct {
		IPAM struct {
			PodCIDRs []string `json:"podCIDRs"`
		} `json:"ipam"`
	}
	if json.Unmarshal(spec, &parsed) != nil {
		return &podips.CiliumNode{}
	}
	return &podips.CiliumNode{PodCIDRs: parsed.IPAM.PodCIDRs}
}
