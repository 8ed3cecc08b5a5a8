package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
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
	// serverTimeout covers an API server that starts beside the scheduler. After it, a crash loop is easier to notice.
	serverTimeout  = 30 * time.Second
	serverRetry    = 2 * time.Second
	requestTimeout = 5 * time.Second

	emulationFlag = "emulated-version"
	// pingsToConfirm outlasts the mixed answers of a control plane that is being upgraded one node at a time.
	pingsToConfirm = 10
)

// awaitServer returns the Kubernetes minor version whose APIs the server offers.
func awaitServer(ctx context.Context, master, kubeconfig string) (*utilversion.Version, error) {
	restConfig, err := clientcmd.BuildConfigFromFlags(master, kubeconfig)
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no API server to talk to: run in a pod, or give --kubeconfig or the config's clientConnection.kubeconfig: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	restConfig.Timeout = requestTimeout
	client, err := discovery.NewDiscoveryClientForConfig(restConfig)
	if err != nil {
		return nil, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	var info *version.Info
	deadline := time.Now().Add(serverTimeout)
	err = wait.PollUntilContextCancel(ctx, serverRetry, true, func(ctx context.Context) (done bool, err error) {
		info, err = client.ServerVersionWithContext(ctx)
		if err != nil && time.Now().After(deadline) {
			return false, unreachable(restConfig.Host, err)
		} else if err != nil {
			klog.FromContext(ctx).Error(unreachable(restConfig.Host, err), "Waiting for the API server")
		}
		return err == nil, nil
	})
	if err != nil {
		return nil, err
	}
	return parseServerVersion(info)
}

func parseServerVersion(info *version.Info) (*utilversion.Version, error) {
	// A server that emulates an older version serves that version's APIs. Managed clusters add a "+" to the minor.
	major, minor := cmp.Or(info.EmulationMajor, info.Major), cmp.Or(info.EmulationMinor, info.Minor)
	parsed, err := utilversion.ParseMajorMinor(major + "." + strings.TrimSuffix(minor, "+"))
	if err != nil {
		parsed, err = utilversion.ParseMajorMinor(info.GitVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("can't tell the API server's version from major %q, minor %q and gitVersion %q", major, minor, info.GitVersion)
	}
	if parsed.LessThan(oldestServer) {
		return nil, fmt.Errorf("the API server is Kubernetes %s, which is too old: Berth needs %s or later", parsed, oldestServer)
	}
	return parsed, nil
}

// emulate has the scheduler act as the server's version, unless the user chose one. A newer scheduler would wait
// for ever on APIs that the server lacks.
func emulate(server *utilversion.Version, flags *pflag.FlagSet) error {
	if flags.Changed(emulationFlag) || !server.LessThan(newestServer) {
		return nil
	}
	return flags.Set(emulationFlag, server.String())
}

// onUpgrade returns a function that takes the server's answers, and calls changed once they have agreed on a version that the
// scheduler would emulate differently.
func onUpgrade(started *utilversion.Version, chosenByUser bool, changed func(*utilversion.Version)) func(*version.Info) {
	streak := 0
	return func(info *version.Info) {
		now, err := parseServerVersion(info)
		if chosenByUser || err != nil || min(now.Minor(), newestServer.Minor()) == min(started.Minor(), newestServer.Minor()) {
			streak = 0
		} else if streak++; streak == pingsToConfirm {
			changed(now)
		}
	}
}

// restart runs the program again in this process, since feature gates are read only at start. It needs no supervisor.
func restart(logger klog.Logger, server *utilversion.Version) {
	logger.Info("Restarting, since the API server's version has changed", "server", server.String())
	klog.Flush()
	program, err := os.Executable()
	if err == nil {
		err = syscall.Exec(program, os.Args, os.Environ()) //nolint:gosec // It is this program, as it was started.
	}
	logger.Error(err, "Could not restart, so Berth goes on acting as the old version")
}

// forgetGateQueries keeps the gates from warning of each one that was read before the server's version was known.
// Nothing that read them is kept. Only a change of version clears their record, so this makes one in silence.
func forgetGateQueries() error {
	klog.SetLogger(logr.Discard())
	defer klog.ClearLogger()
	return utilfeature.DefaultMutableFeatureGate.SetEmulationVersion(oldestServer)
}

func logVersions(logger klog.Logger, server, emulated *utilversion.Version) {
	logger.Info("Starting Berth", "version", berthversion.Berth(), "server", server.String(), "actingAs", emulated.String())
	if newestServer.LessThan(server) {
		logger.Error(nil, "The API server is newer than Berth knows, so Berth ignores its new scheduling features: upgrade Berth", "newestKnown", newestServer.String())
	}
	if server.LessThan(emulated) {
		logger.Error(nil, "--emulated-version is newer than the API server, so Berth may wait for ever on APIs that it lacks: drop the flag")
	}
}
