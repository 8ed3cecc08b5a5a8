package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	goruntime "runtime"
	"sync/atomic"
	"time"

	apifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/server/flagz"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/apiserver/pkg/server/statusz"
	"k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/component-base/configz"
	"k8s.io/component-base/logs"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/prometheus/slis"
	zpages "k8s.io/component-base/zpages/features"
	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics/resources"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

const (
	component       = "berth-scheduler"
	shutdownTimeout = 5 * time.Second
)

// serve takes the secure port over from app.Run, whose /readyz can't be given more checks.
func serve(ctx context.Context, completed *appconfig.CompletedConfig, sched *scheduler.Scheduler, access *access) error {
	serving := completed.SecureServing
	if serving == nil {
		return nil
	}
	completed.SecureServing = nil

	// Only the leader asks its queue for pods.
	var leading atomic.Bool
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		leading.Store(true)
		return next(logger)
	}

	var health []healthz.HealthChecker
	if completed.LeaderElection != nil {
		health = append(health, completed.LeaderElection.WatchDog)
	}
	paths := mux.NewPathRecorderMux(component)
	healthz.InstallHandler(paths, health...)
	healthz.InstallLivezHandler(paths)
	healthz.InstallReadyzHandler(paths, append(readiness(ctx, completed, sched, access), health...)...)
	installDiagnostics(paths, completed, &leading)

	resolver := &request.RequestInfoFactory{}
	handler := apifilters.WithAuthorization(paths, completed.Authorization.Authorizer, scheme.Codecs)
	handler = apifilters.WithAuthentication(handler, completed.Authentication.Authenticator, apifilters.Unauthorized(scheme.Codecs), nil, nil)
	handler = apifilters.WithCacheControl(apifilters.WithRequestInfo(handler, resolver))
	handler = filters.WithPanicRecovery(filters.WithHTTPLogging(handler), resolver)
	if _, _, err := serving.Serve(handler, shutdownTimeout, ctx.Done()); err != nil {
		return fmt.Errorf("starting the secure server: %w", err)
	}
	return nil
}

func readiness(ctx context.Context, completed *appconfig.CompletedConfig, sched *scheduler.Scheduler, access *access) []healthz.HealthChecker {
	var synced atomic.Bool
	go func() { synced.Store(sched.WaitForHandlersSync(ctx) == nil) }()
	now := make(chan struct{})
	close(now)

	checks := []healthz.HealthChecker{
		healthz.NewShutdownHealthz(ctx.Done()),
		healthz.NamedCheck("api-access", func(*http.Request) error { return access.Err() }),
		healthz.NamedCheck("sched-handler-sync", func(*http.Request) error {
			for kind, loaded := range completed.InformerFactory.WaitForCacheSync(now) {
				if !loaded {
					return fmt.Errorf("%s objects are not loaded yet: the log says if listing them is forbidden", kind.Elem().Name())
				}
			}
			if !synced.Load() {
				return errors.New("the cluster is not loaded yet")
			}
			return nil
		}),
	}
	for _, definition := range schedconfig.Plugins {
		for _, profile := range sched.Profiles {
			if reader, on := plugin.Named[plugin.ClusterReader](profile, definition.Name); on && definition.Readiness != "" {
				checks = append(checks, healthz.NamedCheck(definition.Readiness, func(r *http.Request) error { return reader.ReadCluster(r.Context()).Err }))
				break // Each profile's copy of a plugin reads the same objects.
			}
		}
	}
	return checks
}

// installDiagnostics adds the endpoints that kube-scheduler has besides its health checks.
func installDiagnostics(paths *mux.PathRecorderMux, completed *appconfig.CompletedConfig, leading *atomic.Bool) {
	configz.InstallHandler(paths)
	slis.SLIMetricsWithReset{}.Install(paths)
	paths.Handle("/metrics", legacyregistry.HandlerWithReset())
	podResources := resources.Handler(completed.InformerFactory.Core().V1().Pods().Lister())
	paths.HandleFunc("/metrics/resources", func(w http.ResponseWriter, r *http.Request) {
		if leading.Load() {
			podResources.ServeHTTP(w, r)
		}
	})
	if completed.ComponentConfig.EnableProfiling {
		routes.Profiling{}.Install(paths)
		routes.DebugFlags{}.Install(paths, "v", routes.StringFlagPutHandler(logs.GlogSetter))
		if completed.ComponentConfig.EnableContentionProfiling {
			goruntime.SetBlockProfileRate(1)
		}
	}
	if utilfeature.DefaultFeatureGate.Enabled(zpages.ComponentFlagz) && completed.Flagz != nil {
		flagz.Install(paths, component, completed.Flagz)
	}
	if utilfeature.DefaultFeatureGate.Enabled(zpages.ComponentStatusz) {
		statusz.Install(paths, component, statusz.NewRegistry(compatibility.DefaultBuildEffectiveVersion(), statusz.WithListedPaths(paths.ListedPaths())))
	}
}
