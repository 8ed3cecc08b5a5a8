// Command berth-sandbox runs a throwaway Kubernetes control plane with Berth in it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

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

// report prints each line of a message that may quote a file or the cluster.
func report(w io.Writer, label, message string) {
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		line = strings.TrimSpace(line)
		if line != "" {
			_, _ = fmt.Fprintf(w, "%s: %s\n", label, text.Safe(line)) // There is nowhere left to complain.
		}
	}
}

// logFlag is where a command's sandbox logs to.
type logFlag struct {
	path string
}

func (l *logFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&l.path, "log-file", "", "append the logs to this `file` (default: a temporary file, kept only after a failure)")
}

// with calls run with the open log, and a context that ends at the first signal. Later ones do not cut the clean-up short.
func (l *logFlag) with(ctx context.Context, run func(ctx context.Context, log *os.File) error) (err error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var log *os.File
	if l.path == "" {
		log, err = os.CreateTemp("", "berth-sandbox-*.log")
	} else {
		log, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err != nil {
		return fmt.Errorf("opening the log: %w", err)
	}
	err = divertStderr(log)
	if err == nil {
		err = run(ctx, log)
	}
	err = errors.Join(err, log.Close())
	if err != nil && !errors.Is(err, errInterrupted) && !errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("%w\nthe log is in %s", err, log.Name())
	}
	if l.path == "" {
		err = errors.Join(err, os.Remove(log.Name()))
	}
	return err
}

var errInterrupted = errors.New("interrupted")

// ownStderr moves os.Stderr to a descriptor of its own, which divertStderr leaves alone.
func ownStderr() error {
	fd, err := unix.FcntlInt(os.Stderr.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("copying standard error: %w", err)
	}
	started, os.Stderr = os.Stderr, os.NewFile(uintptr(fd), os.Stderr.Name())
	return nil
}

// started is standard error as libraries found it at start-up. It is kept, or a finalizer might close it.
var started *os.File

// divertStderr sends to the log, for good, what libraries write to the standard error that they found at start-up.
// The API server's etcd client warns there of each cancelled request, and has no setting for it.
func divertStderr(log *os.File) error {
	if err := debug.SetCrashOutput(os.Stderr, debug.CrashOptions{}); err != nil {
		return fmt.Errorf("keeping crashes on standard error: %w", err)
	}
	if err := unix.Dup2(int(log.Fd()), int(started.Fd())); err != nil {
		return fmt.Errorf("sending standard error to the log: %w", err)
	}
	return nil
}
