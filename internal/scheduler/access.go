package scheduler

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"berth.dev/berth/internal/kube/feed"
)

const (
	// The server is pinged after pingInterval, and that grows to idleInterval while nothing changes.
	pingInterval, idleInterval = 3 * time.Second, 12 * time.Second
	// rightsInterval applies while all is well. Missing rights are asked about at every ping.
	rightsInterval = 2 * time.Minute
)

var errNotChecked = errors.New("not checked yet")

// access keeps track of whether the scheduler can reach its server and do its job there. Without it, a right that
// is needed only to bind or to preempt would go unnoticed until pods sat Pending.
type access struct {
	client  *kubernetes.Clientset
	host    string
	rights  []authorizationv1.ResourceAttributes
	checked time.Time
	err     atomic.Pointer[error]
	// sawVersion is told of each answer to a ping.
	sawVersion func(*version.Info)
}

func watchAccess(ctx context.Context, completed *appconfig.CompletedConfig, sawVersion func(*version.Info)) (*access, error) {
	// A client of its own, so that a burst of bindings can't starve the checks.
	restConfig := rest.CopyConfig(completed.KubeConfig)
	restConfig.Timeout = requestTimeout
	client, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	a := &access{client: client, host: restConfig.Host, rights: neededRights(completed.ComponentConfig.LeaderElection), sawVersion: sawVersion}
	a.err.Store(&errNotChecked)
	go feed.Poll(ctx, pingInterval, idleInterval, nil, a.update)
	return a, nil
}

// neededRights leaves out most of what the informers list: they log a refusal themselves, and never become ready.
func neededRights(election componentconfig.LeaderElectionConfiguration) []authorizationv1.ResourceAttributes {
	rights := []authorizationv1.ResourceAttributes{
		{Verb: "create", Resource: "pods", Subresource: "binding"},
		{Verb: "patch", Resource: "pods", Subresource: "status"},
		{Verb: "get", Resource: "pods"},
		{Verb: "delete", Resource: "pods"},
		{Verb: "create", Group: "events.k8s.io", Resource: "events"},
	}
	for _, verb := range []string{"list", "watch"} {
		for _, resource := range []string{"nodes", "pods", "namespaces"} {
			rights = append(rights, authorizationv1.ResourceAttributes{Verb: verb, Resource: resource})
		}
	}
	if election.LeaderElect {
		for _, verb := range []string{"get", "update"} {
			rights = append(rights, authorizationv1.ResourceAttributes{
				Verb: verb, Group: "coordination.k8s.io", Resource: "leases", Namespace: election.ResourceNamespace, Name: election.ResourceName,
			})
		}
	}
	return rights
}

// Err returns what is wrong now, or nil.
func (a *access) Err() error {
	return *a.err.Load()
}

// update checks again and logs what has changed. It reports whether to check again soon.
func (a *access) update(ctx context.Context) bool {
	err := a.check(ctx)
	if ctx.Err() != nil {
		return false
	}
	last := *a.err.Swap(&err)
	switch {
	case err != nil && (last == nil || last.Error() != err.Error()):
		klog.FromContext(ctx).Error(err, "Berth can't schedule")
	case err == nil && last != nil && !errors.Is(last, errNotChecked):
		klog.FromContext(ctx).Info("Berth has its server and its rights again")
	}
	return err != nil || last != nil
}

func (a *access) check(ctx context.Context) error {
	info, err := a.client.ServerVersionWithContext(ctx)
	if err != nil {
		a.checked = time.Time{}
		return unreachable(a.host, err)
	}
	a.sawVersion(info)
	if time.Since(a.checked) < rightsInterval {
		return nil
	}
	var missing []string
	for _, right := range a.rights {
		allowed, err := feed.Allowed(ctx, a.client, right)
		if apierrors.IsForbidden(err) {
			break // A cluster that forbids the question may still grant the rights.
		}
		if err != nil {
			return unreachable(a.host, err)
		}
		if !allowed {
			missing = append(missing, describe(right))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing RBAC: the scheduler's account is forbidden to %s", strings.Join(missing, "; "))
	}
	a.checked = time.Now()
	return nil
}

func describe(right authorizationv1.ResourceAttributes) string {
	text := right.Verb + " " + path.Join(schema.GroupResource{Group: right.Group, Resource: right.Resource}.String(), right.Subresource)
	if right.Name != "" {
		text += fmt.Sprintf(" %q in namespace %s", right.Name, right.Namespace)
	}
	return text
}

func unreachable(host string, cause error) error {
	if apierrors.IsUnauthorized(cause) {
		return fmt.Errorf("the API server at %s refuses the scheduler's credentials: %w", host, cause)
	}
	return fmt.Errorf("can't reach the API server at %s: %w", host, cause)
}
