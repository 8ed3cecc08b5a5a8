// Package inventory lists a cluster's nodes and pools as Berth sees them.
package inventory

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/plugin"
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
	// MilliCPU and Memory are requests against allocatable. Where Headroom is set, they are its guests' charges
	// against the share that it lends.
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
	// Errors is the node's malformed annotations.
	Errors []string `json:"faults,omitempty"`
	// Holds says why the node takes no new pod for now.
	Holds []string `json:"holds,omitempty"`
}

// Nodes returns a row for each node, in order of name.
func Nodes(s *offline.Scheduler) []Node {
	rows, readers := []Node{}, plugin.All[plugin.NodeReader](s.Berth.Framework())
	for _, info := range s.Nodes() {
		node := info.Node()
		row := Node{Name: node.Name, CNI: "none", ControlPlane: s.ControlPlane.Has(node), Cordoned: node.Spec.Unschedulable, Pools: s.Pools.PoolsOf(node).Names()}
		for _, taint := range node.Spec.Taints {
			row.Taints = append(row.Taints, taint.ToString())
		}
		row.MilliCPU, row.Memory = requests(info)
		for _, reader := range readers {
			row.add(reader.ReadNode(s.Context(), info))
		}
		rows = append(rows, row)
	}
	return rows
}

func requests(info fwk.NodeInfo) (cpu, memory Gauge) {
	used, total := info.GetRequested(), info.GetAllocatable()
	return gauge(used.GetMilliCPU(), total.GetMilliCPU()), gauge(used.GetMemory(), total.GetMemory())
}

func (n *Node) add(reading plugin.Reading) {
	for name, usage := range reading.Usage {
		n.Measured = n.Measured || usage.Measured
		switch name {
		case v1.ResourceCPU:
			n.Headroom, n.MilliCPU = true, gauge(usage.Used, usage.Total)
		case v1.ResourceMemory:
			n.Headroom, n.Memory = true, gauge(usage.Used, usage.Total)
		case plugin.ResourcePodIPs:
			n.PodIPsUsed, n.CNI = int(usage.Used), usage.Source
			if !usage.Unlimited {
				n.PodIPs, n.Ranges = new(gauge(usage.Used, usage.Total)), usage.Ranges
			}
		}
	}
	n.Holds = append(n.Holds, reading.Holds...)
	if reading.Err != nil {
		n.Errors = append(n.Errors, reading.Err.Error())
	}
}
