// Package inventory lists a cluster's nodes and pools as Berth sees them.
package inventory

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/text"
)

// Gauge is how much of something is used, and how much is left.
type Gauge struct {
	Used  int64 `json:"used"`
	Left  int64 `json:"left"`
	Total int64 `json:"total"`
}

func gauge(used, total int64) Gauge {
	return Gauge{Used: used, Left: max(total-used, 0), Total: total}
}

func (g Gauge) plus(other Gauge) Gauge {
	return Gauge{g.Used + other.Used, g.Left + other.Left, g.Total + other.Total}
}

// Node is one node's row.
type Node struct {
	Name         string   `json:"name"`
	ControlPlane bool     `json:"controlPlane"`
	Cordoned     bool     `json:"cordoned,omitempty"`
	Pools        []string `json:"pools,omitempty"`
	Taints       []string `json:"taints,omitempty"`
	// MilliCPU and Memory are requests against allocatable. Where Headroom is set, they are what the node has lent
	// of all that it lends.
	MilliCPU Gauge `json:"milliCPU"`
	Memory   Gauge `json:"memoryBytes"`
	Headroom bool  `json:"headroom"`
	// Measured is set if a usage sample, and not the formula, decides what is left.
	Measured bool `json:"measured,omitempty"`
	// PodIPsUsed is how many pods hold an address. PodIPs is nil where there is no limit.
	PodIPsUsed int      `json:"podIPsUsed"`
	PodIPs     *Gauge   `json:"podIPs,omitempty"`
	CNI        string   `json:"cni"`
	Ranges     []string `json:"ranges,omitempty"`
	// Faults is the node's malformed annotations.
	Faults []string `json:"faults,omitempty"`
}

// Nodes returns a row for each node, in order of name.
func Nodes(s *offline.Scheduler) []Node {
	rows := []Node{}
	for _, info := range s.Nodes() {
		node := info.Node()
		row := Node{Name: node.Name, ControlPlane: s.Policy().IsControlPlane(node), Cordoned: node.Spec.Unschedulable, Pools: s.Pools.PoolsOf(node).Names()}
		for _, taint := range node.Spec.Taints {
			row.Taints = append(row.Taints, taint.ToString())
		}
		row.MilliCPU, row.Memory = requests(info)
		if row.ControlPlane && s.Berth.Headroom != nil {
			row.addHeadroom(s.Berth.Headroom.HeadroomAccount(s.Context(), info))
		}

		addresses := s.Addresses(info)
		row.PodIPsUsed, row.CNI = addresses.Held, string(addresses.Source)
		if addresses.Disproved {
			row.CNI = "unknown" // Its pods' addresses show that it is not the one presumed.
		}
		if addresses.Limited() {
			row.PodIPs = new(gauge(int64(addresses.Held), int64(addresses.Addresses)))
			for _, prefix := range addresses.Ranges {
				row.Ranges = append(row.Ranges, prefix.String())
			}
		}
		if addresses.Malformed != nil {
			row.Faults = append(row.Faults, addresses.Malformed.Error())
		}
		rows = append(rows, row)
	}
	return rows
}

func requests(info fwk.NodeInfo) (cpu, memory Gauge) {
	used, total := info.GetRequested(), info.GetAllocatable()
	return gauge(used.GetMilliCPU(), total.GetMilliCPU()), gauge(used.GetMemory(), total.GetMemory())
}

func (n *Node) addHeadroom(account headroom.Account, malformed error) {
	lent := account.Used().Beyond(account.ControlPlane)
	of := func(name v1.ResourceName) Gauge {
		return gauge(text.Part(lent, name), text.Part(account.Lendable(), name))
	}
	n.Headroom, n.Measured, n.MilliCPU, n.Memory = true, lent != account.Lent, of(v1.ResourceCPU), of(v1.ResourceMemory)
	if malformed != nil {
		n.Faults = append(n.Faults, malformed.Error())
	}
}
