package controller

import (
	"context"
	"fmt"
	"maps"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/controller/admission"
)

// answerLife is how long a policy that has answered, and has not changed since, is taken to act.
const answerLife = time.Minute

// prober finds out by dry runs whether policies act.
type prober struct {
	writer client.StatusClient
	// answered holds when each probe was last answered.
	answered map[string]time.Time
}

// check returns an error that names the first policy that does not act.
func (p *prober) check(ctx context.Context, pool *storedPool, policies []admission.Policy) error {
	maps.DeleteFunc(p.answered, func(_ string, at time.Time) bool { return time.Since(at) > answerLife })
	for _, policy := range policies {
		if _, fresh := p.answered[policy.Probe.String()]; fresh {
			continue
		}
		question := pool.clone()
		question.Status.Conditions = policy.Probe.Question()
		var warnings []string
		err := p.writer.Status().Patch(context.WithValue(ctx, warningsKey{}, &warnings), question, client.MergeFrom(pool), client.DryRunAll)
		switch {
		case policy.Probe.Answered(question.Status.Conditions, warnings, err):
			if p.answered == nil {
				p.answered = map[string]time.Time{}
			}
			p.answered[policy.Probe.String()] = time.Now()
		case err != nil:
			return fmt.Errorf("the probe of policy %s failed: %w", policy.Definition.GetName(), err)
		default:
			return fmt.Errorf("policy %s has not answered its probe", policy.Definition.GetName())
		}
	}
	return nil
}

// forget makes the next check ask again.
func (p *prober) forget(policies []admission.Policy) {
	for _, policy := range policies {
		delete(p.answered, policy.Probe.String())
	}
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
