//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// dirVariable gives an isolated program its working directory. The run's cgroup has the same base name.
const dirVariable = "BERTH_REAL_DIR"

// isolate leaves the work to a keeper in another session, which no signal to this process or its group reaches.
// However this process ends, the keeper's standard input closes, and the keeper cleans up.
func isolate(argv []string) error {
	if os.Geteuid() != 0 {
		return errors.New("real nodes need root")
	}
	keeper := self(context.Background(), "keep", argv)
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := keeper.StdinPipe()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer stop()
	context.AfterFunc(ctx, func() { lifeline.Close() })

	err = keeper.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		os.Exit(exit.ExitCode()) // The keeper has given the cause.
	}
	return err
}

// keep runs the program as PID 1 of a new PID namespace, so that its end is the end of every process, mount and
// network below it. That leaves a directory and empty cgroups to remove.
func keep(argv []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error means what the end of input does.
		stop()
	}()

	cgroups, err := cgroupParents()
	if err != nil {
		return err
	}
	// Not the temporary directory, which is often a tmpfs: a node's files would count as its memory.
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(cache, "berth-real-run-")
	if err != nil {
		return err
	}
	cgroups = cgroups.child(filepath.Base(dir))
	defer func() { err = errors.Join(err, cgroups.remove(), os.RemoveAll(dir)) }()
	if err := cgroups.create(); err != nil {
		return fmt.Errorf("making a cgroup: %w", err)
	}
	if err := cgroups.delegate(); err != nil {
		return err
	}

	program := self(ctx, "confine", argv)
	program.Env = append(os.Environ(), dirVariable+"="+dir, "TMPDIR="+dir)
	program.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		Pdeathsig:  unix.SIGKILL,
	}
	if err := program.Start(); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	return program.Wait()
}

// confine finishes the new namespaces from inside, and becomes the program.
func confine(argv []string) error {
	if err := detachMounts(); err != nil {
		return err
	}
	if err := (mount{source: "proc", target: "/proc", fsType: "proc"}).under("/"); err != nil {
		return err
	}
	return become(argv)
}

// detachMounts keeps all later mounts from propagating to the parent namespace.
func detachMounts() error {
	if os.Getpid() != 1 {
		return errors.New("this command runs only as the first process of new namespaces")
	}
	return mount{target: "/", flags: unix.MS_REC | unix.MS_PRIVATE}.under("/")
}

func self(ctx context.Context, command string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append([]string{command}, args...)...)
	cmd.Args[0], cmd.Stdout, cmd.Stderr = os.Args[0], os.Stdout, os.Stderr
	return cmd
}

func become(argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return syscall.Exec(path, argv, os.Environ())
}
