// Package sandbox runs a real etcd and kube-apiserver in this process, for the demo, tests and benchmarks.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox/controllers"
	"berth.dev/berth/internal/sandbox/kubelet"
	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/manifests"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Options chooses what runs beside etcd and the API server. The zero value runs nothing else.
type Options struct {
	// Controllers runs package controllers. Without them nothing creates service accounts, so the
	// ServiceAccount admission plugin is off.
	Controllers bool
	// Kubelet runs the stand-in of package kubelet for all nodes.
	Kubelet bool
	// PoolCRD installs the DedicatedPool CRD.
	PoolCRD bool
	// APIServerFlags follow the sandbox's own kube-apiserver flags. Feature gates and emulated
	// versions are refused, because they would change the whole process.
	APIServerFlags []string
	// ExternalAPIServer, if set, starts a kube-apiserver with the flags, such as one of another release, in
	// place of the one in this process.
	ExternalAPIServer func(flags []string) (stop func())
	// Log gets the logs, which are otherwise dropped. Kubernetes has one log for the process: Start
	// takes it over, and sandboxes that run together see each other's lines.
	Log io.Writer
}

// Cluster is a running sandbox. Its Access is the administrator's.
type Cluster struct {
	Access

	dir       string
	authority *authority
	objects   client.Client
	server    *apiServer
	failed    chan error

	mu      sync.Mutex
	closers []func() error
}

// Start returns a cluster that is ready for use. ctx bounds only the start: the cluster runs until Close.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{failed: make(chan error, 1)}
	err := c.startControlPlane(ctx, opts)
	if err == nil {
		err = c.startParts(ctx, opts)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) startControlPlane(ctx context.Context, opts Options) (err error) {
	c.onClose(logs.add(opts.Log))
	c.dir, err = privateDir()
	if err != nil {
		return err
	}
	c.onClose(func() error { return os.RemoveAll(c.dir) })
	c.authority, err = newAuthority(c.dir)
	if err != nil {
		return fmt.Errorf("creating certificates: %w", err)
	}
	endpoint, stopEtcd, err := startEtcd(ctx, c.dir)
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	c.onClose(stopEtcd)
	c.server = newAPIServer(c.authority, endpoint, opts, c.fail)
	c.onClose(c.server.stop)
	if err := c.server.start(ctx); err != nil {
		return fmt.Errorf("starting kube-apiserver: %w", err)
	}
	c.Access, err = c.User("admin", user.SystemPrivilegedGroup)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	c.objects, err = client.New(c.Config, client.Options{Scheme: scheme, Log: klog.Background()})
	return errors.Join(err, clientscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

func (c *Cluster) startParts(ctx context.Context, opts Options) error {
	if opts.PoolCRD {
		if err := c.InstallPoolCRD(ctx); err != nil {
			return err
		}
	}
	if opts.Controllers {
		if err := c.startPart(ctx, "the controllers", controllers.Start); err != nil {
			return err
		}
	}
	if opts.Kubelet {
		if err := c.startPart(ctx, "the kubelet stand-in", kubelet.Start); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *Cluster) startPart(ctx context.Context, name string, start func(context.Context, *rest.Config) (func(), error)) error {
	stop, err := start(ctx, c.Config)
	if err != nil {
		return fmt.Errorf("starting %s: %w", name, err)
	}
	c.onClose(func() error { stop(); return nil })
	return nil
}

// StartScheduler is Go for one more scheduler. No pod here takes any memory, so every control-plane node counts as guarded.
func (c *Cluster) StartScheduler(cfg *config.KubeSchedulerConfiguration) (stop func() error) {
	return c.Go("a scheduler", func(ctx context.Context, restConfig *rest.Config) error {
		return engine.Run(ctx, restConfig, schedconfig.AssumeGuards(cfg))
	})
}

// Go runs a further part of the cluster until stop or Close is called. Both return its error, if it ended by itself.
func (c *Cluster) Go(name string, run func(context.Context, *rest.Config) error) (stop func() error) {
	stop = background(c.fail, func(ctx context.Context) error {
		if err := run(ctx, rest.CopyConfig(c.Config)); err != nil && ctx.Err() == nil {
			return fmt.Errorf("running %s: %w", name, err)
		}
		return nil
	})
	c.onClose(stop)
	return stop
}

// background calls run until stop, which waits for it. An error before then also goes to fail.
func background(fail func(error), run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		err := run(ctx)
		if err != nil && ctx.Err() == nil {
			fail(err)
		}
		done <- err
	}()
	return sync.OnceValue(func() error {
		cancel()
		return <-done
	})
}

// InstallPoolCRD installs the DedicatedPool CRD, and waits until it is served.
func (c *Cluster) InstallPoolCRD(ctx context.Context) error {
	crds, err := objectfile.ReadFS(manifests.FS, "crds")
	if err != nil {
		return err
	}
	// With these, the documented helm install adopts the CRD.
	for _, crd := range crds.Objects {
		crd.Value.SetLabels(map[string]string{"app.kubernetes.io/managed-by": "Helm"})
		crd.Value.SetAnnotations(labels.Merge(crd.Value.GetAnnotations(), labels.Set{"meta.helm.sh/release-name": "berth", "meta.helm.sh/release-namespace": admission.DefaultNamespace}))
	}
	return c.ApplyDecoded(ctx, crds.Objects)
}

// RestartAPIServer stops the API server, and starts a new one on the same port and data.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closers == nil {
		return errors.New("the sandbox is closed")
	}
	if err := c.server.stop(); err != nil {
		return err
	}
	return c.server.start(ctx)
}

// Failed yields the error of the first part, API server or scheduler, that stops by itself.
func (c *Cluster) Failed() <-chan error {
	return c.failed
}

func (c *Cluster) fail(err error) {
	select {
	case c.failed <- err:
	default:
	}
}

func (c *Cluster) onClose(closer func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// Close stops everything and removes the sandbox's files. A second call does nothing.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, closer := range slices.Backward(c.closers) {
		errs = append(errs, closer())
	}
	c.closers = nil
	return errors.Join(errs...)
}
