package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// logFlag is where a command's sandbox logs to.
type logFlag struct {
	path string
}

func (l *logFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&l.path, "log-file", "", "append the logs to this `file` (default: a temporary file, kept only after a failure)")
}

// with calls run with the open log.
func (l *logFlag) with(run func(log *os.File) error) (err error) {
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
		err = run(log)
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
