package scheduler

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

const leasePollInterval = 50 * time.Millisecond

var errDeposed = errors.New("another scheduler has held the lease since this one did")

// lease is a lock that knows whether it is certainly held. The elector starts its deadline only when a renewal fails,
// so a process that was paused would go on scheduling for that long beside the new leader.
type lease struct {
	resourcelock.Interface
	// renewDeadline is less than the lease's duration, and the difference lets writes in flight arrive.
	renewDeadline time.Duration

	mu sync.Mutex
	// renewed is when the last successful renewal was sent. It is zero before the first, and after a release.
	renewed time.Time
	// deposed is final: the pods that this process has assumed may have lost their places.
	deposed bool
}

// fenceWrites makes the config's clients hold their writes back while the lease is not certainly held.
func fenceWrites(completed *appconfig.CompletedConfig) (*lease, error) {
	election := completed.LeaderElection
	l := &lease{Interface: election.Lock, renewDeadline: election.RenewDeadline}
	restConfig := rest.CopyConfig(completed.KubeConfig)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return fencedTransport{next, l} })
	client, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	election.Lock, completed.KubeConfig, completed.Client = l, restConfig, client
	return l, nil
}

// fenceScheduler stops what does not go through the clients: cycles, which record events, and extenders' bindings.
func (l *lease) fenceScheduler(ctx context.Context, sched *scheduler.Scheduler) {
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		entity, err := next(logger)
		if l.await(ctx) != nil {
			return nil, err
		}
		return entity, err
	}
	var fenced []fwk.Extender
	for _, extender := range sched.Extenders {
		fenced = append(fenced, fencedExtender{extender, func() error { return l.await(ctx) }})
	}
	sched.Extenders = fenced
}

func (l *lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && !l.renewed.IsZero() && record.HolderIdentity != l.Identity() {
		l.deposed = true
	}
	return record, raw, err
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *lease) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	l.mu.Lock()
	deposed := l.deposed
	l.mu.Unlock()
	if deposed {
		return errDeposed
	}
	if record.HolderIdentity != l.Identity() {
		// A release takes effect before its answer arrives.
		l.setRenewed(time.Time{})
		return send(ctx, record)
	}
	sent := time.Now()
	err := send(ctx, record)
	if err == nil {
		l.setRenewed(sent)
	}
	return err
}

func (l *lease) setRenewed(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewed = at
}

func (l *lease) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The monotonic clock stops while a machine is suspended, so the wall clock has to agree.
	return !l.deposed && max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) < l.renewDeadline
}

// await returns when the lease is held. If it never is again, the elector ends the process.
func (l *lease) await(ctx context.Context) error {
	if l.held() {
		return nil
	}
	return wait.PollUntilContextCancel(ctx, leasePollInterval, false, func(context.Context) (bool, error) { return l.held(), nil })
}

// fencedTransport checks the lease at the last moment, after any wait for the client's rate limit.
type fencedTransport struct {
	next  http.RoundTripper
	lease *lease
}

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A standby asks about its rights too, and such a review stores nothing.
	if request.Method != http.MethodGet && !strings.HasSuffix(request.URL.Path, "/authorization.k8s.io/v1/selfsubjectaccessreviews") {
		if err := t.lease.await(request.Context()); err != nil {
			return nil, err
		}
	}
	return t.next.RoundTrip(request)
}

func (t fencedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

type fencedExtender struct {
	fwk.Extender
	await func() error
}

func (e fencedExtender) Bind(binding *v1.Binding) error {
	if err := e.await(); err != nil {
		return err
	}
	return e.Extender.Bind(binding)
}

// standInForKubeScheduler prepares to run with only kube-scheduler's rights, and to tell kubectl berth so.
func standInForKubeScheduler(completed *appconfig.CompletedConfig, draft *schedconfig.Draft) error {
	if completed.LeaderElection != nil {
		config, err := draft.Public()
		if err != nil {
			return err
		}
		if lock, ok := completed.LeaderElection.Lock.(*resourcelock.LeaseLock); ok {
			lock.Client = announcingClient{lock.Client, config}
		}
	}
	// The plugins then find this informer, with which the scheduler starts even without the right to list DaemonSets.
	feed.Source{Kind: plugin.DaemonSets.Kind, MustLoad: true}.For(completed.InformerFactory, completed.KubeConfig)
	return nil
}

// announcingClient adds the config to each write of the lease, so that it costs no request and changes with the holder.
type announcingClient struct {
	coordinationclient.LeasesGetter
	config string
}

func (c announcingClient) Leases(namespace string) coordinationclient.LeaseInterface {
	return announcingLeases{c.LeasesGetter.Leases(namespace), c.config}
}

type announcingLeases struct {
	coordinationclient.LeaseInterface
	config string
}

func (l announcingLeases) Create(ctx context.Context, lease *coordinationv1.Lease, opts metav1.CreateOptions) (*coordinationv1.Lease, error) {
	schedconfig.Announce(lease, l.config)
	return l.LeaseInterface.Create(ctx, lease, opts)
}

func (l announcingLeases) Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	schedconfig.Announce(lease, l.config)
	return l.LeaseInterface.Update(ctx, lease, opts)
}
