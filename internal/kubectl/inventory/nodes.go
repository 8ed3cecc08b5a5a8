// Package inventory lists a cluster's nodes and pools as Berth sees them.
package inventory

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/text"
)

// Node is one node's row.
type Node struct {
	Name         string   `json:"name"`
	ControlPlane bool     `json:"controlPlane"`
	NotReady     bool     `json:"notReady,omitempty"`
	Cordoned     bool     `json:"cordoned,omitempty"`
	Pools        []string `json:"pools,omitempty"`
	Taints       []string `json:"taints,omitempty"`
	// Resources has nothing left on a node that is not Ready.
	Resources
	// Headroom is set where CPU and memory are its guests' charges, out of the share that the node lends.
	Headroom bool `json:"headroom"`
	// Guarded says whether berth-guard is Ready on a control-plane node. It is nil where Berth is not installed.
	Guarded *bool `json:"guarded,omitempty"`
	// Measured is set if a usage sample, and not the formula, decides what is left.
	Measured bool `json:"measured,omitempty"`
	// InUse is what a fresh sample measured on the whole machine.
	InUse *InUse `json:"inUse,omitempty"`
	// PodIPsUsed is how many pods hold an address. PodIPs is nil where there is no limit.
	PodIPsUsed int      `json:"podIPsUsed"`
	PodIPs     *Gauge   `json:"podIPs,omitempty"`
	CNI        string   `json:"cni"`
	Ranges     []string `json:"ranges,omitempty"`
	// Errors is the node's malformed annotations.
	Errors []string `json:"faults,omitempty"`
	// Holds says why the node takes no new pod for now.
	Holds []string `json:"holds,omitempty"`
	// Residents is filled in only for a node that was asked for by name.
	Residents []Resident `json:"residents,omitempty"`
}

// InUse is measured use, out of a node's capacity.
type InUse struct {
	MilliCPU Gauge `json:"milliCPU"`
	Memory   Gauge `json:"memoryBytes"`
}

// Resident is a pod on a node, with its requests.
type Resident struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Scheduler string `json:"scheduler"`
	MilliCPU  int64  `json:"milliCPU"`
	Memory    int64  `json:"memoryBytes"`
}

// Nodes returns a row for each node, in order of name.
func Nodes(s *simulator.Scheduler) []Node {
	rows, readers := []Node{}, plugin.All[plugin.NodeReader](s.Berth.Framework())
	for _, info := range s.Nodes() {
		node := info.Node()
		row := Node{Name: node.Name, CNI: "none", ControlPlane: s.ControlPlane.Has(node), Cordoned: node.Spec.Unschedulable, Pools: s.Pools.PoolsOf(node).Names()}
		row.Taints = text.Map(node.Spec.Taints, func(taint v1.Taint) string { return taint.ToString() })
		row.Resources, row.NotReady = requests(info), kube.IsNotReady(node)
		if row.ControlPlane && !s.AssumesGuards {
			row.Guarded = new(false)
		}
		for _, reader := range readers {
			row.addReading(reader.ReadNode(s.Context(), info))
		}
		if row.NotReady {
			row.close()
		}
		if row.NotReady && row.PodIPs != nil {
			row.PodIPs.Left = 0
		}
		rows = append(rows, row)
	}
	return rows
}

// Residents returns the pods on a node, in order of namespace and name.
func Residents(s *simulator.Scheduler, node string) []Resident {
	infos := slices.SortedFunc(slices.Values(s.Node(node).GetPods()), func(a, b fwk.PodInfo) int { return kube.ByName(a.GetPod(), b.GetPod()) })
	return text.Map(infos, func(info fwk.PodInfo) Resident {
		pod, requests := info.GetPod(), info.CalculateResource().Resource
		return Resident{pod.Namespace, pod.Name, pod.Spec.SchedulerName, requests.GetMilliCPU(), requests.GetMemory()}
	})
}

func (n *Node) addReading(reading plugin.Reading) {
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
				if usage.Exhausted {
					n.PodIPs.Left = 0
				}
			}
		}
	}
	if load := reading.Load; load != nil {
		n.InUse = &InUse{gauge(load.Measured.MilliCPU, load.Capacity.MilliCPU), gauge(load.Measured.Memory, load.Capacity.Memory)}
	}
	if reading.Guarded {
		n.Guarded = new(true)
	}
	n.Holds = append(n.Holds, reading.Holds...)
	if reading.Err != nil {
		n.Errors = append(n.Errors, reading.Err.Error())
	}
}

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

// Resources is what pods request, out of what is allocatable.
type Resources struct {
	MilliCPU Gauge `json:"milliCPU"`
	Memory   Gauge `json:"memoryBytes"`
	Pods     Gauge `json:"pods"`
	// Extended holds GPUs, huge pages and the like.
	Extended map[v1.ResourceName]Gauge `json:"extended,omitempty"`
}

func requests(info fwk.NodeInfo) Resources {
	used, total := info.GetRequested(), info.GetAllocatable()
	r := Resources{
		MilliCPU: gauge(used.GetMilliCPU(), total.GetMilliCPU()), Memory: gauge(used.GetMemory(), total.GetMemory()),
		Pods: gauge(int64(len(info.GetPods())), int64(total.GetAllowedPodNumber())), Extended: map[v1.ResourceName]Gauge{},
	}
	for name, amount := range total.GetScalarResources() {
		// A kubelet reports zero of every size of huge page.
		if g := gauge(used.GetScalarResources()[name], amount); g != (Gauge{}) {
			r.Extended[name] = g
		}
	}
	return r
}

func (r *Resources) add(other Resources) {
	r.MilliCPU, r.Memory, r.Pods = r.MilliCPU.plus(other.MilliCPU), r.Memory.plus(other.Memory), r.Pods.plus(other.Pods)
	if r.Extended == nil {
		r.Extended = map[v1.ResourceName]Gauge{}
	}
	for name, g := range other.Extended {
		r.Extended[name] = r.Extended[name].plus(g)
	}
}

// close leaves no room.
func (r *Resources) close() {
	r.MilliCPU.Left, r.Memory.Left, r.Pods.Left = 0, 0, 0
	for name, g := range r.Extended {
		r.Extended[name] = Gauge{Used: g.Used, Total: g.Total}
	}
}
