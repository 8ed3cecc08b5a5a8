package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// policyState is the outcome of syncing one pool's policies.
type policyState struct {
	// written is set if an object was created or changed.
	written bool
	// absent, outdated and leftover name the policies that could not be created, updated and deleted.
	absent, outdated, leftover text.Notes
	// missing is the rights that those writes lacked.
	missing rights
	// writeErr is the first write that the server refused.
	writeErr error
	// probeErr names a policy that is stored but not in effect yet.
	probeErr error
}

// stored reports whether, as far as can be seen, the server holds the policies as they should be.
func (s *policyState) stored() bool {
	return len(s.absent) == 0 && len(s.outdated) == 0 && s.writeErr == nil
}

type policyKey struct {
	kind *kind
	name string
}

// policyPass brings the stored policies in line with the wanted ones, once.
type policyPass struct {
	view   *view
	writer client.Writer
	// unclaimed is the stored objects that no call to ensure has covered.
	unclaimed map[policyKey]client.Object
}

func newPolicyPass(ctx context.Context, v *view, writer client.Writer) (*policyPass, error) {
	p := &policyPass{view: v, writer: writer, unclaimed: map[policyKey]client.Object{}}
	for _, k := range v.policyKinds() {
		objects, err := list[client.Object](ctx, v, k)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			p.unclaimed[policyKey{k, object.GetName()}] = object
		}
	}
	return p, nil
}

// ensure creates or updates a policy and its bindings, where it can see and may write them. The policy goes last, so
// that a probe of its new revision also vouches for the bindings.
func (p *policyPass) ensure(ctx context.Context, policy admission.Policy, owners []metav1.OwnerReference, state *policyState) {
	for _, wanted := range append(slices.Clone(policy.Bindings), policy.Definition) {
		key := policyKey{kindOf(wanted), wanted.GetName()}
		stored, found := p.unclaimed[key]
		delete(p.unclaimed, key)
		switch {
		case !p.view.synced(key.kind):
		case !found:
			wanted.SetOwnerReferences(owners)
			p.write(ctx, "create", key, state, &state.absent, func() error {
				// The cache may not have the last pass's write yet.
				return client.IgnoreAlreadyExists(p.writer.Create(ctx, wanted))
			})
		default:
			updated := stored.DeepCopyObject().(client.Object)
			copySpec(wanted, updated)
			// Labels and owners do not change what a policy does, so one that was applied by hand is good without them.
			if p.view.allowed(right{verb: "patch", kind: key.kind}) {
				updated.SetLabels(labels.Merge(stored.GetLabels(), wanted.GetLabels()))
				updated.SetAnnotations(labels.Merge(stored.GetAnnotations(), wanted.GetAnnotations()))
				if owners != nil {
					updated.SetOwnerReferences(owners)
				}
			}
			if !equality.Semantic.DeepEqual(stored, updated) {
				p.write(ctx, "patch", key, state, &state.outdated, func() error {
					return client.IgnoreNotFound(p.writer.Patch(ctx, updated, client.MergeFrom(stored)))
				})
			}
		}
	}
}

// prune deletes Berth's objects that nothing has claimed. stateOf returns where to report on those of a pool, or nil
// to leave them alone.
func (p *policyPass) prune(ctx context.Context, stateOf func(pool string) *policyState) {
	for key, stored := range p.unclaimed {
		if _, ours := stored.GetLabels()[admission.RoleLabel]; !ours || stored.GetDeletionTimestamp() != nil {
			continue
		}
		if state := stateOf(stored.GetAnnotations()[admission.PoolAnnotation]); state != nil {
			p.write(ctx, "delete", key, state, &state.leftover, func() error {
				err := p.writer.Delete(ctx, stored, client.Preconditions{UID: new(stored.GetUID())})
				if apierrors.IsConflict(err) {
					return nil
				}
				return client.IgnoreNotFound(err)
			})
		}
	}
}

// write makes one call if it has the right. If not, or if the call fails, it adds the policy's name to undone.
func (p *policyPass) write(ctx context.Context, verb string, key policyKey, state *policyState, undone *text.Notes, call func() error) {
	if needed := (right{verb: verb, kind: key.kind}); !p.view.allowed(needed) {
		state.missing = append(state.missing, needed)
	} else if err := call(); err != nil {
		state.writeErr = cmp.Or(state.writeErr, fmt.Errorf("could not %s %s/%s: %w", verb, key.kind.Resource, key.name, err))
	} else {
		state.written = true
		klog.FromContext(ctx).Info("Wrote an admission policy", "verb", verb, "object", key.kind.Resource+"/"+key.name)
		return
	}
	undone.Add(key.name)
}

// copySpec takes two objects of one kind.
func copySpec(from, to client.Object) {
	switch to := to.(type) {
	case *admissionv1.ValidatingAdmissionPolicy:
		to.Spec = from.(*admissionv1.ValidatingAdmissionPolicy).Spec
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		to.Spec = from.(*admissionv1.ValidatingAdmissionPolicyBinding).Spec
	case *admissionv1.MutatingAdmissionPolicy:
		to.Spec = from.(*admissionv1.MutatingAdmissionPolicy).Spec
	case *admissionv1.MutatingAdmissionPolicyBinding:
		to.Spec = from.(*admissionv1.MutatingAdmissionPolicyBinding).Spec
	}
}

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
