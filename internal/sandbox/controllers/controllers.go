// Package controllers runs the part of kube-controller-manager that scheduling depends on.
package controllers

import (
	"context"
	"errors"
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
	factory, started := informers.NewSharedInformerFactory(client, 0), make(chan struct{})
	var group sync.WaitGroup
	stop = func() {
		cancel()
		group.Wait()
		factory.Shutdown()
	}
	loops, err := build(running, config, client, factory, started)
	if err != nil {
		stop()
		return nil, err
	}
	factory.Start(running.Done())
	close(started)
	for _, run := range loops {
		group.Go(func() { run(running, workers) })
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

type loop = func(ctx context.Context, workers int)

// build makes the controllers. The caller closes started once it has started the factory.
func build(ctx context.Context, config *rest.Config, client kubernetes.Interface, factory informers.SharedInformerFactory, started chan struct{}) ([]loop, error) {
	// Admission policies know a DaemonSet's pods by the account that creates them.
	asDaemons := rest.CopyConfig(config)
	asDaemons.Impersonate.UserName = serviceaccountname.MakeUsername(metav1.NamespaceSystem, "daemon-set-controller")
	daemonClient, daemonErr := kubernetes.NewForConfig(asDaemons)
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))
	scales, scaleErr := scale.NewForConfig(rest.CopyConfig(config), mapper, dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(client.Discovery()))
	metadataClient, metadataErr := metadata.NewForConfig(config)
	if err := errors.Join(daemonErr, scaleErr, metadataErr); err != nil {
		return nil, err
	}

	core, apps, logger := factory.Core().V1(), factory.Apps().V1(), klog.FromContext(ctx)
	deployments, deploymentsErr := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), core.Pods(), client)
	daemonSets, daemonSetsErr := daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(),
		daemonClient, flowcontrol.NewBackOff(time.Second, 15*time.Minute))
	jobs, jobsErr := job.NewController(ctx, client, core.Pods(), factory.Batch().V1().Jobs(), nil, nil)
	replicaSets := replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), core.Pods(), client, replicaset.BurstReplicas)
	statefulSets := statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(),
		apps.ControllerRevisions(), client)
	budgets := disruption.NewDisruptionController(ctx, core.Pods(), factory.Policy().V1().PodDisruptionBudgets(),
		core.ReplicationControllers(), apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(),
		client, mapper, scales, client.Discovery())

	binder, binderErr := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient:                client,
		SyncPeriod:                syncPeriod,
		VolumeInformer:            core.PersistentVolumes(),
		ClaimInformer:             core.PersistentVolumeClaims(),
		ClassInformer:             factory.Storage().V1().StorageClasses(),
		PodInformer:               core.Pods(),
		NodeInformer:              core.Nodes(),
		EnableDynamicProvisioning: true,
	})
	claims, claimsErr := pvcprotection.NewPVCProtectionController(logger, core.PersistentVolumeClaims(), core.Pods(), client)
	volumes, volumesErr := pvprotection.NewPVProtectionController(logger, core.PersistentVolumes(), client)

	accounts, accountsErr := serviceaccount.NewServiceAccountsController(logger, core.ServiceAccounts(), core.Namespaces(),
		client, serviceaccount.DefaultServiceAccountsControllerOptions())
	roles := clusterroleaggregation.NewClusterRoleAggregation(factory.Rbac().V1().ClusterRoles(), client.RbacV1())

	// These two delete the contents of a deleted owner or namespace.
	all := informerfactory.NewInformerFactory(factory, metadatainformer.NewSharedInformerFactory(metadataClient, 0))
	collector, collectorErr := garbagecollector.NewGarbageCollector(ctx, client, metadataClient, mapper, garbagecollector.DefaultIgnoredResources(), all, started)
	namespaces := namespace.NewNamespaceController(ctx, client, metadataClient, client.Discovery().ServerPreferredNamespacedResources,
		core.Namespaces(), 5*time.Minute, corev1.FinalizerKubernetes)

	return []loop{
		deployments.Run, daemonSets.Run, jobs.Run, replicaSets.Run, statefulSets.Run, budgets.Run,
		claims.Run, volumes.Run, accounts.Run, roles.Run, namespaces.Run,
		func(ctx context.Context, _ int) { binder.Run(ctx) },
		func(ctx context.Context, workers int) { collector.Run(ctx, workers, time.Minute) },
		func(ctx context.Context, _ int) { collector.Sync(ctx, client.Discovery(), syncPeriod) },
	}, errors.Join(deploymentsErr, daemonSetsErr, jobsErr, binderErr, claimsErr, volumesErr, accountsErr, collectorErr)
}
