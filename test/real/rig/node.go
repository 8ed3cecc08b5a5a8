//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	nodeBin     = "/opt/bin"
	nodeMaxPIDs = "4000"
	// systemCgroup holds a node's processes that are in no pod.
	systemCgroup = "system.slice"
)

// services are the node's daemons, as shell commands.
var services = map[string]string{
	"containerd": "exec containerd",
	// Left to fail and restart until it has a kubeconfig, as under systemd, it would slow the master's boot.
	"kubelet": "until [ -e /etc/kubernetes/kubelet.conf ]; do sleep 0.5; done; " +
		"exec kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubelet.conf",
}

// node is PID 1 of a node, started in new namespaces of every kind but cgroup and user. root holds its /etc.
func node(root, bytes string, programs []string) error {
	memory, err := strconv.Atoi(bytes)
	if err != nil {
		return err
	}
	if err := detachMounts(); err != nil {
		return err
	}
	hierarchies, err := moveToNodeCgroup(filepath.Base(root), bytes)
	if err != nil {
		return err
	}
	// Page cache is charged to its first user. Copies made from here on are the node's, and are reclaimed from it.
	for _, program := range programs {
		if err := copyProgram(program, filepath.Join(root, nodeBin, filepath.Base(program))); err != nil {
			return err
		}
	}
	if err := switchRoot(root, memory, hierarchies); err != nil {
		return err
	}
	hostname, err := os.ReadFile("/etc/hostname")
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Sethostname(hostname), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)); err != nil {
		return err
	}
	return supervise()
}

// moveToNodeCgroup makes the node's cgroup the root of a new cgroup namespace, and joins systemCgroup below it.
func moveToNodeCgroup(name, bytes string) (cgroups, error) {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		return nil, errors.New("this command runs only under `rig isolate`")
	}
	parents, err := cgroupParents()
	if err != nil {
		return nil, err
	}
	own := parents.child(filepath.Base(dir)).child(name)
	if err := own.create(); err != nil {
		return nil, err
	}
	if err := errors.Join(own.limit(bytes, nodeMaxPIDs), own.join()); err != nil {
		return nil, err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return nil, fmt.Errorf("making a cgroup namespace: %w", err)
	}
	system := own.child(systemCgroup)
	if err := system.create(); err != nil {
		return nil, err
	}
	return own, errors.Join(system.join(), own.delegate())
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// supervise reaps orphans, and restarts a service that ends.
func supervise() error {
	running := map[int]string{}
	stopped := slices.Sorted(maps.Keys(services))
	for {
		for _, name := range stopped {
			pid, err := startService(name)
			if err != nil {
				return err
			}
			running[pid] = name
		}
		stopped = nil
		pid, err := unix.Wait4(-1, nil, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if name, ok := running[pid]; ok {
			delete(running, pid)
			stopped = append(stopped, name)
			time.Sleep(time.Second)
		}
	}
}

func startService(name string) (pid int, err error) {
	log, err := os.OpenFile("/var/log/"+name+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	cmd := exec.Command("sh", "-c", services[name])
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	return pid, errors.Join(cmd.Process.Release(), os.WriteFile("/var/log/"+name+".pid", []byte(strconv.Itoa(pid)), 0o644))
}

func enter(pid string, argv []string) error {
	target, err := cgroupsOf(pid)
	if err != nil {
		return err
	}
	if err := target.join(); err != nil {
		return err
	}
	return become(append([]string{"nsenter", "--target", pid, "--mount", "--net", "--uts", "--ipc", "--pid", "--cgroup", "--"}, argv...))
}
