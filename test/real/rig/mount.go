//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type mount struct {
	source, target, fsType, options string
	flags                           uintptr
}

func bind(source, target string) mount {
	return mount{source: source, target: target, flags: unix.MS_BIND}
}

func readOnly(target string) mount {
	return mount{target: target, flags: unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY}
}

func tmpfs(target string) mount {
	return mount{source: "tmpfs", target: target, fsType: "tmpfs", options: "mode=755"}
}

// under mounts m below root, and makes the mount point if it is missing.
func (m mount) under(root string) error {
	target := filepath.Join(root, m.target)
	if _, err := os.Stat(target); err != nil {
		if source, statErr := os.Stat(m.source); m.fsType == "" && statErr == nil && !source.IsDir() {
			err = os.WriteFile(target, nil, 0o644)
		} else {
			err = os.MkdirAll(target, 0o755)
		}
		if err != nil {
			return err
		}
	}
	if err := unix.Mount(m.source, target, m.fsType, m.flags, m.options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", m.source, target, err)
	}
	return nil
}

// kubeletSysctls are what a kubelet writes unless it finds them so already. They hold for the whole host.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// switchRoot makes root the node's whole file system. Of the host's it keeps a read-only view of the programs and
// libraries, and a few devices.
func switchRoot(root string, memory int, hierarchies cgroups) error {
	mounts := []mount{
		bind(root, "/"),
		{source: "proc", target: "/proc", fsType: "proc"},
		{source: "sysfs", target: "/sys", fsType: "sysfs"}, readOnly("/sys"),
		tmpfs(cgroupRoot), tmpfs("/run"), tmpfs("/dev"), tmpfs("/dev/shm"),
		bind("/proc/sys", "/proc/sys"), bind("/proc/sys/net", "/proc/sys/net"), readOnly("/proc/sys"),
	}
	for _, dir := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			mounts = append(mounts, bind(dir, dir), readOnly(dir))
		}
	}
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/kmsg"} {
		mounts = append(mounts, bind(device, device))
	}
	// Made in the node's cgroup namespace, each of these shows the node's cgroup as the root.
	for _, c := range hierarchies {
		mounts = append(mounts, cgroupMount(c))
	}
	standIns, err := procStandIns(root, memory)
	if err != nil {
		return err
	}
	for _, m := range append(mounts, standIns...) {
		if err := m.under(root); err != nil {
			return err
		}
	}

	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
		return fmt.Errorf("leaving the host's root: %w", err)
	}
	// The kubelet wants shared mounts. They have no peers outside the node.
	return mount{target: "/", flags: unix.MS_REC | unix.MS_SHARED}.under("/")
}

func cgroupMount(c cgroup) mount {
	m := mount{source: "cgroup", target: c.mountPoint(), fsType: "cgroup", options: c.controllers}
	if c.unified() {
		m.fsType = "cgroup2"
	} else if strings.HasPrefix(c.controllers, "name=") {
		m.options = "none," + c.controllers
	}
	return m
}

// procStandIns returns mounts of plain files over parts of /proc. The kubelet takes the node's capacity from MemTotal,
// and its use from the root cgroup, so with the stand-in its eviction signal is true.
func procStandIns(root string, memory int) ([]mount, error) {
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return nil, err
	}
	contents := map[string]string{
		"meminfo": regexp.MustCompile(`MemTotal: *\d+`).ReplaceAllString(string(meminfo), "MemTotal: "+strconv.Itoa(memory/1024)),
	}
	for name, value := range kubeletSysctls {
		contents["sys/"+name] = value
	}
	var mounts []mount
	for path, content := range contents {
		file := filepath.Join(root, "etc", "proc-"+filepath.Base(path))
		if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
			return nil, err
		}
		mounts = append(mounts, bind(file, "/proc/"+path))
	}
	return mounts, nil
}
