package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	basecompatibility "k8s.io/component-base/compatibility"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/version"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = 2 * time.Minute
)

// building lets one server be built at a time, since that touches Kubernetes' package variables.
var building sync.Mutex

// apiServer is a kube-apiserver that can be started again at the address it first got.
type apiServer struct {
	flags   []string
	address string
	fail    func(error)
	halt    func() error

	authority *authority
	external  func(flags []string) (stop func())
}

func newAPIServer(a *authority, etcd string, opts Options, fail func(error)) *apiServer {
	flags := []string{
		"--etcd-servers=" + etcd,
		"--advertise-address=" + loopback,
		"--bind-address=" + loopback,
		"--tls-cert-file=" + a.servingCertFile,
		"--tls-private-key-file=" + a.servingKeyFile,
		"--client-ca-file=" + a.caFile,
		"--service-account-key-file=" + a.tokenKeyFile,
		"--service-account-signing-key-file=" + a.tokenKeyFile,
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--allow-privileged",
		// A loopback address is not a valid endpoint for the kubernetes Service.
		"--endpoint-reconciler-type=none",
		// Without these an open watch holds up the shutdown for a minute.
		"--shutdown-watch-termination-grace-period=1s",
		"--shutdown-send-retry-after",
	}
	if !opts.Controllers {
		flags = append(flags, "--disable-admission-plugins=ServiceAccount")
	}
	return &apiServer{
		flags: append(flags, opts.APIServerFlags...), address: net.JoinHostPort(loopback, "0"), fail: fail,
		authority: a, external: opts.ExternalAPIServer,
	}
}

func (s *apiServer) start(ctx context.Context) error {
	listener, err := s.listen(ctx)
	if err != nil {
		return err
	}
	if s.external != nil {
		return s.startExternal(ctx, listener)
	}
	server, err := buildAPIServer(ctx, s.flags, listener)
	if err != nil {
		_ = listener.Close()
		return err
	}
	// The wait ignores ctx: a server that is stopped during its start-up hooks ends the process.
	starting, stopped := context.WithCancel(context.Background())
	defer stopped()
	s.halt = background(s.fail, func(ctx context.Context) error {
		defer stopped()
		defer func() { _ = listener.Close() }()
		prepared, err := server.PrepareRun()
		if err != nil {
			return err
		}
		return prepared.Run(ctx)
	})
	if err := awaitReady(starting, server.GenericAPIServer.LoopbackClientConfig); err != nil {
		return errors.Join(err, s.stop())
	}
	return ctx.Err()
}

// startExternal hands the listener's port over to another process.
func (s *apiServer) startExternal(ctx context.Context, listener net.Listener) error {
	certificate, key, err := s.authority.issueClient("admin", []string{user.SystemPrivilegedGroup})
	err = errors.Join(err, listener.Close())
	if err != nil {
		return err
	}
	stop := s.external(append(slices.Clone(s.flags), fmt.Sprint("--secure-port=", listener.Addr().(*net.TCPAddr).Port)))
	s.halt = func() error { stop(); return nil }
	return awaitReady(ctx, &rest.Config{
		Host: "https://" + s.address, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.authority.pem, CertData: certificate, KeyData: key},
	})
}

func (s *apiServer) stop() error {
	halt := s.halt
	if halt == nil {
		return nil
	}
	s.halt = nil
	// A client that keeps a request open past the shutdown's deadline is not the server's failure.
	if err := halt(); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// listen retries briefly, because between two starts a connection may have borrowed the port.
func (s *apiServer) listen(ctx context.Context) (listener net.Listener, err error) {
	err = kube.Await(ctx, 5*time.Second, func(context.Context) (err error) {
		listener, err = net.Listen("tcp", s.address)
		return err
	})
	if err != nil {
		return nil, err
	}
	if address := listener.Addr().String(); address != s.address {
		s.address = address
	}
	return listener, nil
}

func buildAPIServer(ctx context.Context, flags []string, listener net.Listener) (*aggregator.APIAggregator, error) {
	building.Lock()
	defer building.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	opts, err := parseAPIServerFlags(flags)
	if err != nil {
		return nil, err
	}
	opts.SecureServing.Listener = listener
	completedOptions, err := opts.Complete(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(completedOptions.Validate()...); err != nil {
		return nil, err
	}
	config, err := app.NewConfig(completedOptions)
	if err != nil {
		return nil, err
	}
	completedConfig, err := config.Complete()
	if err != nil {
		return nil, err
	}
	return app.CreateServerChain(completedConfig)
}

func parseAPIServerFlags(flags []string) (*options.ServerRunOptions, error) {
	// The default registry can be given to only one set of flags.
	registry := basecompatibility.NewComponentGlobalsRegistry()
	err := registry.Register(basecompatibility.DefaultKubeComponent,
		releaseVersion{compatibility.DefaultBuildEffectiveVersion()}, utilfeature.DefaultMutableFeatureGate.DeepCopy())
	if err != nil {
		return nil, err
	}
	opts := options.NewServerRunOptions()
	opts.GenericServerRunOptions.ComponentGlobalsRegistry = registry

	set := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, section := range opts.Flags().FlagSets {
		set.AddFlagSet(section)
	}
	if err := set.Parse(flags); err != nil {
		return nil, err
	}
	if set.NArg() > 0 {
		return nil, fmt.Errorf("%q is not a flag", set.Arg(0))
	}
	for _, name := range []string{"feature-gates", "emulated-version", "min-compatibility-version"} {
		if set.Changed(name) {
			return nil, fmt.Errorf("--%s is not supported: it would have to apply to the whole process", name)
		}
	}
	return opts, registry.Set()
}

// releaseVersion names the linked release. Kubernetes built as a library calls itself
// "v0.0.0-master+$Format:%H$", which kubectl and Helm cannot parse.
type releaseVersion struct {
	basecompatibility.MutableEffectiveVersion
}

func (v releaseVersion) Info() *apimachineryversion.Info {
	info := v.MutableEffectiveVersion.Info()
	// A test binary does not know the versions of its modules.
	info.GitVersion = version.Kubernetes()
	if !strings.HasPrefix(info.GitVersion, "v") {
		info.GitVersion = "v" + v.BinaryVersion().WithPatch(0).String()
	}
	return info
}

func awaitReady(ctx context.Context, config *rest.Config) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	err = kube.Await(ctx, startTimeout, func(ctx context.Context) error {
		_, systemErr := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		_, defaultErr := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return cmp.Or(client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(), systemErr, defaultErr)
	})
	if err != nil {
		return fmt.Errorf("it did not become ready: %w", err)
	}
	return nil
}

// socketParent matches a directory under which a socket's path stays within the 104 bytes that
// macOS allows, and means the same in a URL, a list of flags and a shell.
var socketParent = regexp.MustCompile(`^/[\w./-]{0,64}$`)

// privateDir makes a directory that only this user can enter.
func privateDir() (string, error) {
	parent := os.TempDir()
	if !socketParent.MatchString(parent) {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "berth-sandbox-")
}

// startEtcd serves etcd on a socket in dir and on no port, since it asks for no credentials.
func startEtcd(ctx context.Context, dir string) (endpoint string, stop func() error, err error) {
	socket := url.URL{Scheme: "unix", Path: filepath.Join(dir, "etcd.sock")}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	logger := zap.New(zapcore.NewCore(encoder, zapcore.AddSync(&logs), zapcore.WarnLevel)).Named("etcd")

	cfg := embed.NewConfig()
	cfg.Dir = filepath.Join(dir, "etcd")
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = []url.URL{socket}, []url.URL{socket}
	cfg.ListenPeerUrls = nil
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	// The only member elects itself after one timeout, which is otherwise up to a second.
	cfg.TickMs, cfg.ElectionMs = 20, 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return "", nil, err
	}
	select {
	case <-etcd.Server.ReadyNotify():
	case <-etcd.Server.StopNotify():
		err = errors.New("it stopped before it was ready")
	}
	err = errors.Join(err, ctx.Err())
	if err != nil {
		etcd.Close()
		return "", nil, err
	}
	return socket.String(), func() error { etcd.Close(); return nil }, nil
}
