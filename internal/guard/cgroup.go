package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

// files names the memory controller's files and counters in one version of cgroups.
type files struct {
	limit, usage string
	// reclaimable holds the counters of memory.stat that the kernel can free without killing anything.
	reclaimable []string
}

var (
	cgroupV1 = &files{"memory.limit_in_bytes", "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}}
	cgroupV2 = &files{"memory.max", "memory.current", []string{"active_file", "inactive_file", "slab_reclaimable"}}
)

// capAttribute is the extended attribute in which a capped cgroup keeps its cap and its own limit. It lasts exactly as
// long as the cgroup, so a guard that was killed can lift its caps with no API server.
const capAttribute = "user.berth.cap"

// cgroup is a directory of the memory controller.
type cgroup struct {
	dir   string
	files *files
}

// usage is a cgroup's memory, in bytes.
type usage struct {
	// held can't be reclaimed, and cache can.
	held, cache int64
}

// rootCgroup returns the memory controller's root below a mount of /sys/fs/cgroup.
func rootCgroup(mount string) cgroup {
	if _, err := os.Stat(filepath.Join(mount, "cgroup.controllers")); err == nil {
		return cgroup{mount, cgroupV2}
	}
	return cgroup{filepath.Join(mount, "memory"), cgroupV1}
}

// podCgroupName matches the names that the kubelet gives: pod<uid> under its cgroupfs driver, and
// <parents>-pod<uid with underscores>.slice under systemd.
var podCgroupName = regexp.MustCompile(`^pod([\w-]+)$|-pod(\w+)\.slice$`)

// podUID returns the UID of the pod whose cgroup has this name, or "".
func podUID(name string) types.UID {
	match := podCgroupName.FindStringSubmatch(name)
	if match == nil {
		return ""
	}
	return types.UID(match[1] + strings.ReplaceAll(match[2], "_", "-"))
}

// isStatic goes by the UID, which for a static pod is a hash and not a UUID. So it needs no API server.
func isStatic(uid types.UID) bool { return !strings.Contains(string(uid), "-") }

// pods returns the cgroups of the pods below c. It does not look inside a pod, which may run a kubelet of its own.
func (c cgroup) pods() map[types.UID]cgroup {
	found := map[types.UID]cgroup{}
	// The walk's only errors are for cgroups that go while it runs.
	_ = filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && podUID(entry.Name()) != "" {
			found[podUID(entry.Name())] = cgroup{path, c.files}
			return filepath.SkipDir
		}
		return nil
	})
	return found
}

// kubepods returns the cgroup that holds all pods of the kubelet whose pod this is.
func (c cgroup) kubepods() cgroup {
	parent := filepath.Dir(c.dir)
	// Only Guaranteed pods have no cgroup for their class in between.
	if class := strings.TrimSuffix(parent, ".slice"); strings.HasSuffix(class, "burstable") || strings.HasSuffix(class, "besteffort") {
		parent = filepath.Dir(parent)
	}
	return cgroup{parent, c.files}
}

func (c cgroup) read(file string) (int64, error) {
	content, err := os.ReadFile(filepath.Join(c.dir, file))
	if err != nil {
		return 0, err
	}
	if text := strings.TrimSpace(string(content)); text != "max" {
		return strconv.ParseInt(text, 10, 64)
	}
	return math.MaxInt64, nil
}

func (c cgroup) limit() (int64, error) { return c.read(c.files.limit) }

// setLimit takes math.MaxInt64 for no limit, as both versions of cgroups do.
func (c cgroup) setLimit(limit int64) error {
	return os.WriteFile(filepath.Join(c.dir, c.files.limit), strconv.AppendInt(nil, limit, 10), 0)
}

func (c cgroup) usage() (usage, error) {
	cache, err := sumCounters(filepath.Join(c.dir, "memory.stat"), c.files.reclaimable...)
	if err != nil {
		return usage{}, err
	}
	total, err := c.read(c.files.usage)
	return usage{held: max(total-cache, 0), cache: cache}, err
}

// sumCounters adds up some lines of a file in which each line is a name and a number.
func sumCounters(path string, names ...string) (sum int64, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		_, line, _ := strings.Cut("\n"+string(content), "\n"+name+" ")
		var value int64
		if _, err := fmt.Sscan(line, &value); err != nil {
			return 0, fmt.Errorf("reading %s from %s: %w", name, path, err)
		}
		sum += value
	}
	return sum, nil
}

// ownLimit returns the limit that the cgroup has without the guard, and whether a cap stands in its place. A limit that
// the kubelet or systemd has written since the cap is the cgroup's own.
func (c cgroup) ownLimit() (limit int64, capped bool, err error) {
	if limit, err = c.limit(); err != nil {
		return 0, false, err
	}
	var record [64]byte
	var applied, own int64
	if size, err := unix.Getxattr(c.dir, capAttribute, record[:]); err == nil {
		if _, err := fmt.Sscan(string(record[:size]), &applied, &own); err == nil && applied == limit {
			return own, true, nil
		}
	}
	return limit, false, nil
}

// errOwnLimitIsLower is the answer to a cap that would raise a limit.
var errOwnLimitIsLower = errors.New("the pod's own limit is no higher")

// cap lowers the limit. The record is written first, so that no cap is ever without one.
func (c cgroup) cap(limit int64) error {
	limit -= limit % mebibyte // The kernel rounds to pages, and the record must match what it reads back.
	if _, err := c.lift(); err != nil {
		return err
	}
	own, err := c.limit()
	if err != nil {
		return err
	}
	if own <= limit {
		return errOwnLimitIsLower
	}
	if err := c.record(limit, own); err != nil {
		return err
	}
	return c.setLimit(limit)
}

func (c cgroup) record(applied, own int64) error {
	if err := unix.Setxattr(c.dir, capAttribute, fmt.Append(nil, applied, own), 0); err != nil {
		return fmt.Errorf("setting an extended attribute on %s, which takes Linux 5.7 or later: %w", c.dir, err)
	}
	return nil
}

// lift gives the cgroup its own limit back, and reports whether it had a cap.
func (c cgroup) lift() (bool, error) {
	own, capped, err := c.ownLimit()
	if !capped {
		return false, err
	}
	if err := c.setLimit(own); err != nil {
		return true, err
	}
	return true, unix.Removexattr(c.dir, capAttribute)
}

// tryWrites makes both writes of a cap, and leaves the limit as it is.
func (c cgroup) tryWrites() error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	if err := c.setLimit(limit); err != nil {
		return err
	}
	return c.record(0, limit)
}

// Node is the memory and the cgroups of the machine that the guard runs on.
type Node struct {
	meminfo        string
	root, kubepods cgroup
}

// FindNode finds the kubelet's cgroups by the guard's own pod, so that any driver and any cgroup root will do. It fails
// unless it can set a limit there.
func FindNode(meminfo, cgroupMount string, ownPod types.UID) (*Node, error) {
	root := rootCgroup(cgroupMount)
	own, found := root.pods()[ownPod]
	if !found {
		return nil, fmt.Errorf("%s has no cgroup for pod %s: mount the host's /sys/fs/cgroup at %s, and leave the kubelet's cgroupsPerQOS on", root.dir, ownPod, cgroupMount)
	}
	if err := own.tryWrites(); err != nil {
		return nil, fmt.Errorf("can't set a memory limit, which takes root, a writable mount and, under SELinux, the type spc_t: %w", err)
	}
	return &Node{meminfo: meminfo, root: root, kubepods: own.kubepods()}, nil
}

// Reserve checks a reserve against the node's memory. For zero it returns an eighth of that memory, and at most 384Mi.
func (n *Node) Reserve(asked int64) (int64, error) {
	kibibytes, err := sumCounters(n.meminfo, "MemTotal:")
	if err != nil {
		return 0, err
	}
	total := kibibytes << 10
	if limit, err := n.root.limit(); err == nil {
		total = min(total, limit)
	}
	if asked > total/2 {
		return 0, fmt.Errorf("a reserve of %s is more than half of the node's %s", inMi(asked), inMi(total))
	}
	return cmp.Or(asked, min(total/8, 384*mebibyte)), nil
}

// bound is a cgroup whose limit the control plane runs under.
type bound struct {
	cgroup
	limit int64
}

// bounds returns those that have a limit. The root has one on a node in a container. kubepods has one wherever the
// kubelet reserves memory, and it binds a control plane of static pods.
func (n *Node) bounds(pods map[types.UID]cgroup) (bounds []bound, _ error) {
	// cgroup v1 writes no limit as a number near the largest.
	const unlimited = 1 << 62
	cgroups := []cgroup{n.root}
	if slices.ContainsFunc(slices.Collect(maps.Keys(pods)), isStatic) {
		cgroups = append(cgroups, n.kubepods)
	}
	for _, c := range cgroups {
		// The root of cgroup v2 has no such file.
		if limit, err := c.limit(); err == nil && limit < unlimited {
			bounds = append(bounds, bound{c, limit})
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return bounds, nil
}

// room returns how much more can be allocated, on the machine and under each of the bounds. A result above enough
// may be too low, since it is not worth reading every counter for.
func (n *Node) room(bounds []bound, enough int64) (int64, error) {
	kibibytes, err := sumCounters(n.meminfo, "MemAvailable:")
	if err != nil {
		return 0, err
	}
	room := kibibytes << 10
	for _, bound := range bounds {
		total, err := bound.read(bound.files.usage)
		if err != nil {
			return 0, err
		}
		if bound.limit-total <= enough {
			used, err := bound.usage()
			if err != nil {
				return 0, err
			}
			total = used.held
		}
		room = min(room, bound.limit-total)
	}
	return room, nil
}
