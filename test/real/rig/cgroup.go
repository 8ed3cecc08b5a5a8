//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// kubeletControllers are those that a kubelet insists on under cgroup v2.
var kubeletControllers = []string{"cpu", "cpuset", "memory", "pids"}

// cgroup is a place in one hierarchy.
type cgroup struct {
	// controllers is as /proc/PID/cgroup has it: "memory", "cpu,cpuacct" or "name=systemd", and empty under v2.
	controllers string
	path        string
}

func (c cgroup) unified() bool { return c.controllers == "" }

func (c cgroup) has(controller string) bool {
	return slices.Contains(strings.Split(c.controllers, ","), controller)
}

func (c cgroup) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(c.controllers, "name="))
}

func (c cgroup) dir() string { return filepath.Join(c.mountPoint(), c.path) }

func (c cgroup) parent() cgroup { return cgroup{c.controllers, filepath.Dir(c.path)} }

func (c cgroup) read(file string) (string, error) {
	content, err := os.ReadFile(filepath.Join(c.dir(), file))
	return string(content), err
}

func (c cgroup) write(file, value string) error {
	return os.WriteFile(filepath.Join(c.dir(), file), []byte(value), 0)
}

func (c cgroup) delegatesToKubelet() bool {
	enabled, err := c.read("cgroup.subtree_control")
	return err == nil && !slices.ContainsFunc(kubeletControllers, func(controller string) bool {
		return !slices.Contains(strings.Fields(enabled), controller)
	})
}

// cgroups is a place in each hierarchy: several under v1, and one under v2.
type cgroups []cgroup

func cgroupsOf(pid string) (cgroups, error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("%s: %w", cgroupRoot, err)
	}
	content, err := os.ReadFile("/proc/" + pid + "/cgroup")
	if err != nil {
		return nil, err
	}
	var found cgroups
	for line := range strings.Lines(string(content)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		c := cgroup{controllers: fields[1], path: fields[2]}
		if _, err := os.Stat(c.mountPoint()); err == nil && c.unified() == (root.Type == unix.CGROUP2_SUPER_MAGIC) {
			found = append(found, c)
		}
	}
	if !slices.ContainsFunc(found, func(c cgroup) bool { return c.unified() || c.has("memory") }) {
		return nil, fmt.Errorf("%s has no memory controller", cgroupRoot)
	}
	return found, nil
}

// cgroupParents returns where the run's cgroup goes. Under v1 that is the caller's own, whose limits then hold. Under
// v2 a cgroup with processes can't pass controllers on, so it is the nearest ancestor that does.
func cgroupParents() (cgroups, error) {
	own, err := cgroupsOf("self")
	if err != nil || !own[0].unified() {
		return own, err
	}
	for c := own[0]; ; c = c.parent() {
		if c.delegatesToKubelet() {
			return cgroups{c}, nil
		}
		if c.path == "/" {
			return nil, fmt.Errorf("no cgroup above %s has all of %s in cgroup.subtree_control", own[0].dir(), kubeletControllers)
		}
	}
}

func (cs cgroups) child(name string) cgroups {
	children := slices.Clone(cs)
	for i := range children {
		children[i].path = filepath.Join(children[i].path, name)
	}
	return children
}

// create makes cgroups that can take a process.
func (cs cgroups) create() error {
	for _, c := range cs {
		if err := os.Mkdir(c.dir(), 0o755); err != nil {
			return err
		}
		if !c.has("cpuset") {
			continue
		}
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := c.parent().read(file)
			if err != nil {
				return err
			}
			if err := c.write(file, inherited); err != nil {
				return err
			}
		}
	}
	return nil
}

// delegate passes controllers on to the children, which v2 allows only in a cgroup that has no process of its own.
func (cs cgroups) delegate() error {
	if !cs[0].unified() {
		return nil
	}
	return cs[0].write("cgroup.subtree_control", "+"+strings.Join(kubeletControllers, " +"))
}

// limit bounds the memory and the number of processes.
func (cs cgroups) limit(bytes, pids string) error {
	var errs []error
	for _, c := range cs {
		switch {
		case c.unified():
			errs = append(errs, c.write("memory.max", bytes), c.write("pids.max", pids))
		case c.has("memory"):
			errs = append(errs, c.write("memory.limit_in_bytes", bytes))
		case c.has("pids"):
			errs = append(errs, c.write("pids.max", pids))
		}
	}
	return errors.Join(errs...)
}

func (cs cgroups) join() error {
	var errs []error
	for _, c := range cs {
		errs = append(errs, c.write("cgroup.procs", "0"))
	}
	return errors.Join(errs...)
}

// remove deletes the subtrees. A cgroup stays busy for a moment after its last process has been killed.
func (cs cgroups) remove() error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		var errs []error
		for _, c := range cs {
			errs = append(errs, removeCgroupTree(c.dir()))
		}
		if err := errors.Join(errs...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func removeCgroupTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroupTree(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(dir)
}
