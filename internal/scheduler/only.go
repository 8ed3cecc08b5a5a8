package scheduler

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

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
