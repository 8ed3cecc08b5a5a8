//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The least that a host must have: two masters' limits and what their workers use, and the nodes' programs and images.
const (
	leastMemory = 7 << 30
	leastDisk   = 6 << 30
)

// check tries what a node does that a host may forbid.
func check() error {
	if err := detachMounts(); err != nil {
		return err
	}
	for _, program := range []string{"nsenter", "ldd", "apt-get", "micromamba"} {
		if _, err := exec.LookPath(program); err != nil {
			return err
		}
	}
	dir := os.Getenv(dirVariable)
	if err := checkRoom(dir); err != nil {
		return err
	}
	for _, link := range []netlink.Link{
		&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge"}},
		&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "veth"}, PeerName: "peer"},
	} {
		if err := netlink.LinkAdd(link); err != nil {
			return fmt.Errorf("making a %s device: %w", link.Type(), err)
		}
	}

	hierarchies, err := moveToNodeCgroup("check", fmt.Sprint(1<<30))
	if err != nil {
		return err
	}
	for _, name := range []string{"etc", "lower", "upper", "work"} {
		if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	if err := switchRoot(dir, 1<<30, hierarchies); err != nil {
		return err
	}
	layers := mount{source: "overlay", target: "/merged", fsType: "overlay", options: "lowerdir=/lower,upperdir=/upper,workdir=/work"}
	if err := layers.under("/"); err != nil {
		return fmt.Errorf("the file system of %s can't hold containerd's overlays: %w", filepath.Dir(dir), err)
	}
	return nil
}

func checkRoom(dir string) error {
	var host unix.Sysinfo_t
	var disk unix.Statfs_t
	if err := errors.Join(unix.Sysinfo(&host), unix.Statfs(dir, &disk)); err != nil {
		return err
	}
	if host.Totalram*uint64(host.Unit) < leastMemory {
		return fmt.Errorf("the host has less than %d GiB of memory", leastMemory>>30)
	}
	if disk.Bavail*uint64(disk.Bsize) < leastDisk {
		return fmt.Errorf("%s has less than %d GiB free", filepath.Dir(dir), leastDisk>>30)
	}
	return nil
}
