// Command berth-sandbox runs a throwaway Kubernetes control plane with Berth in it.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"berth.dev/berth/internal/text"
	"berth.dev/berth/internal/version"
)

func main() {
	// Writing to a closed pipe must be an error that is cleaned up after, not the end of the process.
	signal.Ignore(syscall.SIGPIPE)
	err := ownStderr()
	if err == nil {
		err = newCommand().Execute()
	}
	if err != nil {
		report(os.Stderr, "error", err.Error())
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	// Kubernetes puts a --version of its own among the global flags, which cobra would adopt.
	kubernetesFlags := pflag.CommandLine
	pflag.CommandLine = pflag.NewFlagSet("", pflag.ContinueOnError)
	root := &cobra.Command{
		Use:           "berth-sandbox",
		Short:         "Try Berth on a real etcd and kube-apiserver in one process, with no Docker and no root",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.AddCommand(newUpCommand(), newDemoCommand(), newBenchCommand(), newStockCommand(kubernetesFlags))
	return root
}

// untilInterrupted ends the context at the first signal. Later ones do not cut the clean-up short.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
}

// report prints each line of a message that may quote a file or the cluster.
func report(w io.Writer, label, message string) {
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		line = strings.TrimSpace(line)
		if line != "" {
			_, _ = fmt.Fprintf(w, "%s: %s\n", label, text.Safe(line)) // There is nowhere left to complain.
		}
	}
}
