// Package controllers runs the part of kube-controller-manager that scheduling depends on.
package controllers

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	serviceaccountname "k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/namespace"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"
	"k8s.io/kubernetes/pkg/controller/volume/pvcprotection"
	"k8s.io/kubernetes/pkg/controller/volume/pvprotection"

	"berth.dev/berth/internal/kube"
)

const (
	workers = 4
	// syncPeriod is how often unbound claims are retried and new kinds of resource are looked for.
	syncPeriod = 2 * time.Second
)

// Start runs the controllers against any cluster until stop is called. ctx bounds only the start,
// which ends once the default namespace can take pods.
func Start(ctx context.Context, config *rest.Config) (stop func(), err error) {
	config = kube.Unthrottled(config, "berth-sandbox-controllers")
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	m := &manager{
		config:  config,
		client:  client,
		mapper:  restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery())),
		factory: informers.NewSharedInformerFactory(client, 0),
		started: make(chan struct{}),
	}
	var group sync.WaitGroup
	stop = func() {
		cancel()
		group.Wait()
		m.factory.Shutdown()
	}
	for _, add := range []func(context.Context) error{m.addWorkloads, m.addDisruption, m.addVolumes, m.addAccounts, m.addCleaners} {
		if err := add(running); err != nil {
			stop()
			return nil, err
		}
	}
	m.factory.Start(running.Done())
	close(m.started)
	for _, loop := range m.loops {
		group.Go(func() { loop(running, workers) })
	}
	err = kube.Await(ctx, time.Minute, func(ctx context.Context) error {
		_, err := client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

type manager struct {
	config  *rest.Config
	client  kubernetes.Interface
	mapper  *restmapper.DeferredDiscoveryRESTMapper
	factory informers.SharedInformerFactory
	started chan struct{}
	loops   []func(ctx context.Context, workers int)
}

func (m *manager) addWorkloads(ctx context.Context) error {
	core, apps := m.factory.Core().V1(), m.factory.Apps().V1()
	deployments, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), core.Pods(), m.client)
	if err != nil {
		return err
	}
	// Admission policies know a DaemonSet's pods by the account that creates them.
	asDaemons := rest.CopyConfig(m.config)
	asDaemons.Impersonate.UserName = serviceaccountname.MakeUsername(metav1.NamespaceSystem, "daemon-set-controller")
	daemonClient, err := kubernetes.NewForConfig(asDaemons)
	if err != nil {
		return err
	}
	daemonSets, err := daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(),
		daemonClient, flowcontrol.NewBackOff(time.Second, 15*time.Minute))
	if err != nil {
		return err
	}
	jobs, err := job.NewController(ctx, m.client, core.Pods(), m.factory.Batch().V1().Jobs(), nil, nil)
	if err != nil {
		return err
	}
	replicaSets := replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), core.Pods(), m.client, replicaset.BurstReplicas)
	statefulSets := statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(),
		apps.ControllerRevisions(), m.client)
	m.loops = append(m.loops, deployments.Run, daemonSets.Run, jobs.Run, replicaSets.Run, statefulSets.Run)
	return nil
}

func (m *manager) addDisruption(ctx context.Context) error {
	scales, err := scale.NewForConfig(rest.CopyConfig(m.config), m.mapper, dynamic.LegacyAPIPathResolverFunc,
		scale.NewDiscoveryScaleKindResolver(m.client.Discovery()))
	if err != nil {
		return err
	}
	core, apps := m.factory.Core().V1(), m.factory.Apps().V1()
	budgets := disruption.NewDisruptionController(ctx, core.Pods(), m.factory.Policy().V1().PodDisruptionBudgets(),
		core.ReplicationControllers(), apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(),
		m.client, m.mapper, scales, m.client.Discovery())
	m.loops = append(m.loops, budgets.Run)
	return nil
}

func (m *manager) addVolumes(ctx context.Context) error {
	core, logger := m.factory.Core().V1(), klog.FromContext(ctx)
	binder, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient:                m.client,
		SyncPeriod:                syncPeriod,
		VolumeInformer:            core.PersistentVolumes(),
		ClaimInformer:             core.PersistentVolumeClaims(),
		ClassInformer:             m.factory.Storage().V1().StorageClasses(),
		PodInformer:               core.Pods(),
		NodeInformer:              core.Nodes(),
		EnableDynamicProvisioning: true,
	})
	if err != nil {
		return err
	}
	claims, err := pvcprotection.NewPVCProtectionController(logger, core.PersistentVolumeClaims(), core.Pods(), m.client)
	if err != nil {
		return err
	}
	volumes, err := pvprotection.NewPVProtectionController(logger, core.PersistentVolumes(), m.client)
	if err != nil {
		return err
	}
	m.loops = append(m.loops, claims.Run, volumes.Run, func(ctx context.Context, _ int) { binder.Run(ctx) })
	return nil
}

func (m *manager) addAccounts(ctx context.Context) error {
	core := m.factory.Core().V1()
	accounts, err := serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), core.ServiceAccounts(), core.Namespaces(),
		m.client, serviceaccount.DefaultServiceAccountsControllerOptions())
	if err != nil {
		return err
	}
	roles := clusterroleaggregation.NewClusterRoleAggregation(m.factory.Rbac().V1().ClusterRoles(), m.client.RbacV1())
	m.loops = append(m.loops, accounts.Run, roles.Run)
	return nil
}

// addCleaners adds what deletes the contents of a deleted namespace or owner.
func (m *manager) addCleaners(ctx context.Context) error {
	metadataClient, err := metadata.NewForConfig(m.config)
	if err != nil {
		return err
	}
	all := informerfactory.NewInformerFactory(m.factory, metadatainformer.NewSharedInformerFactory(metadataClient, 0))
	collector, err := garbagecollector.NewGarbageCollector(ctx, m.client, metadataClient, m.mapper,
		garbagecollector.DefaultIgnoredResources(), all, m.started)
	if err != nil {
		return err
	}
	core := m.factory.Core().V1()
	namespaces := namespace.NewNamespaceController(ctx, m.client, metadataClient, m.client.Discovery().ServerPreferredNamespacedResources,
		core.Namespaces(), 5*time.Minute, corev1.FinalizerKubernetes)
	m.loops = append(m.loops,
		namespaces.Run,
		func(ctx context.Context, workers int) { collector.Run(ctx, workers, time.Minute) },
		func(ctx context.Context, _ int) { collector.Sync(ctx, m.client.Discovery(), syncPeriod) },
	)
	return nil
}
