package inventory

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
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
