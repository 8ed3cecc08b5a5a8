package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"
	baseversion "k8s.io/component-base/version"
	"k8s.io/klog/v2"

	berthversion "berth.dev/berth/internal/version"
)

var (
	newestServer = utilversion.MustParse(baseversion.DefaultKubeBinaryVersion)
	// oldestServer is as far back as Kubernetes' libraries can emulate.
	oldestServer = newestServer.SubtractMinor(3)
)

const (
	// serverTimeout covers an API server that starts beside the scheduler. After it, exiting tells more than waiting.
	serverTimeout = 30 * time.Second
	serverRetry   = 2 * time.Second
	askTimeout    = 5 * time.Second
)

// serverVersion is the Kubernetes minor version whose APIs the server offers. The zero value is a server not asked.
type serverVersion struct {
	minor *utilversion.Version
}

func awaitServer(ctx context.Context, master, kubeconfig string) (serverVersion, error) {
	restConfig, err := clientcmd.BuildConfigFromFlags(master, kubeconfig)
	if clientcmd.IsEmptyConfig(err) {
		return serverVersion{}, fmt.Errorf("no API server to talk to: run in a pod, or give --kubeconfig or the config's clientConnection.kubeconfig: %w", err)
	}
	if err != nil {
		return serverVersion{}, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	restConfig.Timeout = askTimeout
	client, err := discovery.NewDiscoveryClientForConfig(restConfig)
	if err != nil {
		return serverVersion{}, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	for deadline := time.Now().Add(serverTimeout); ; {
		info, err := client.ServerVersionWithContext(ctx)
		if err == nil {
			return parseServerVersion(info)
		}
		err = unreachable(restConfig.Host, err)
		if time.Now().After(deadline) {
			return serverVersion{}, err
		}
		klog.FromContext(ctx).Error(err, "Waiting for the API server")
		select {
		case <-ctx.Done():
			return serverVersion{}, err
		case <-time.After(serverRetry):
		}
	}
}

func parseServerVersion(info *version.Info) (serverVersion, error) {
	// A server that emulates an older version serves that version's APIs. Managed clusters add a "+" to the minor.
	major, minor := cmp.Or(info.EmulationMajor, info.Major), cmp.Or(info.EmulationMinor, info.Minor)
	parsed, err := utilversion.ParseMajorMinor(major + "." + strings.TrimSuffix(minor, "+"))
	if err != nil {
		if parsed, err = utilversion.ParseMajorMinor(info.GitVersion); err != nil {
			return serverVersion{}, fmt.Errorf("can't tell the API server's version from major %q, minor %q and gitVersion %q", major, minor, info.GitVersion)
		}
	}
	if parsed.LessThan(oldestServer) {
		return serverVersion{}, fmt.Errorf("the API server is Kubernetes %s, which is too old: Berth needs %s or later", parsed, oldestServer)
	}
	return serverVersion{parsed}, nil
}

// emulate has the scheduler act as the server's version, unless the user chose one. A newer scheduler would wait
// for ever on APIs that the server lacks.
func (s serverVersion) emulate(flags *pflag.FlagSet) error {
	const flag = "emulated-version"
	if flags.Changed(flag) || !s.minor.LessThan(newestServer) {
		return nil
	}
	return flags.Set(flag, s.minor.String())
}

func (s serverVersion) log(logger klog.Logger, emulated *utilversion.Version) {
	if s.minor == nil {
		return
	}
	logger.Info("Starting Berth", "version", berthversion.Berth(), "server", s.minor.String(), "actingAs", emulated.String())
	if s.minor.LessThan(emulated) {
		logger.Error(nil, "--emulated-version is newer than the API server, so Berth may wait for ever on APIs that it lacks: drop the flag")
	}
}
