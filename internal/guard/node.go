package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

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

// bounds returns the cgroups whose limits the control plane runs under. The root has a limit on a node in a container.
// kubepods has one wherever the kubelet reserves memory, and it binds a control plane of static pods.
func (n *Node) bounds(pods map[types.UID]cgroup) []cgroup {
	if slices.ContainsFunc(slices.Collect(maps.Keys(pods)), isStatic) {
		return []cgroup{n.root, n.kubepods}
	}
	return []cgroup{n.root}
}

// room returns how much more can be allocated, on the machine and under each of the bounds. A result above enough
// may be too low, since it is not worth reading every counter for.
func (n *Node) room(bounds []cgroup, enough int64) (int64, error) {
	kibibytes, err := sumCounters(n.meminfo, "MemAvailable:")
	if err != nil {
		return 0, err
	}
	room := kibibytes << 10
	for _, bound := range bounds {
		limit, err := bound.limit()
		if errors.Is(err, fs.ErrNotExist) {
			continue // The root of cgroup v2 has no limit.
		}
		total, totalErr := bound.read(bound.files.usage)
		if err := errors.Join(err, totalErr); err != nil {
			return 0, err
		}
		if limit-total <= enough {
			used, err := bound.usage()
			if err != nil {
				return 0, err
			}
			total = used.held
		}
		room = min(room, limit-total)
	}
	return room, nil
}
