package controller

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// minProbeTTL is the least time for which a successful probe of an unchanged policy is trusted.
const minProbeTTL = time.Minute

// prober finds out by dry runs whether policies are in effect.
type prober struct {
	writer client.StatusClient
	// passedAt holds when each probe last succeeded.
	passedAt map[string]time.Time
}

// check returns an error that names the first policy that is not in effect.
func (p *prober) check(ctx context.Context, pool *v1alpha1.DedicatedPool, policies []admission.Policy) error {
	for _, policy := range policies {
		if _, fresh := p.passedAt[policy.Probe.String()]; fresh {
			continue
		}
		request := pool.DeepCopy()
		request.Status.Conditions = policy.Probe.Conditions()
		var warnings []string
		err := p.writer.Status().Patch(context.WithValue(ctx, warningsKey{}, &warnings), request, client.MergeFrom(pool), client.DryRunAll)
		switch {
		case policy.Probe.Succeeded(request.Status.Conditions, warnings, err):
			p.passedAt[policy.Probe.String()] = time.Now()
		case err != nil:
			return fmt.Errorf("the probe of policy %s failed: %w", policy.Definition.GetName(), err)
		default:
			return fmt.Errorf("policy %s has not answered its probe", policy.Definition.GetName())
		}
	}
	return nil
}

type warningsKey struct{}

// warningHandler hands a probe its warnings, and logs all others.
type warningHandler struct{}

func (warningHandler) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, text string) {
	if warnings, probing := ctx.Value(warningsKey{}).(*[]string); probing {
		*warnings = append(*warnings, text)
		return
	}
	rest.WarningLogger{}.HandleWarningHeaderWithContext(ctx, code, agent, text)
}
