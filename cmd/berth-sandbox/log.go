package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"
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
