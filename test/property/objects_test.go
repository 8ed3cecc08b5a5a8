package property

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	kit "berth.dev/berth/internal/scheduler/schedtest"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func amount(value int, unit string) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprint(value, unit)
}

func (n *node) object() *v1.Node {
	build := kit.Node
	if n.master {
		build = kit.Master
	}
	object := build(n.name, amount(n.cpu, "m"), amount(n.memory, "Mi")).Label(v1.LabelTopologyZone, fmt.Sprint("z", n.zone))
	for _, label := range n.labels {
		object.Label(label, "yes")
	}
	if n.taint != "" {
		object.Spec.Taints = append(object.Spec.Taints, kit.Taints("dedicated="+n.taint+":NoSchedule")...)
	}
	if n.hostBits > 0 {
		return kit.WithCIDRs(object, fmt.Sprint("10.0.0.0/", 32-n.hostBits))
	}
	return object.Obj()
}

func (p *pod) object() *v1.Pod {
	object := kit.Pod(p.name, amount(p.cpu, "m"), amount(p.memory, "Mi")).Namespace(p.team)
	object.Spec.HostNetwork = p.hostNetwork
	if p.limit > 0 {
		object.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse(amount(p.limit, "Mi"))}
	}
	if p.tolerates != "" {
		object.Tolerations(kit.Tolerating("dedicated=" + p.tolerates + ":NoSchedule"))
	}
	if p.replica {
		kit.Of("ReplicaSet", kit.ReplicaSet("web"), object)
	}
	return object.Obj()
}

func (p pool) object() *v1alpha1.DedicatedPool {
	object := kit.Pool(p.name, "", "")
	object.Spec.NodeSelector, object.Spec.Members = *kit.Selector(p.label + "=yes"), nil
	for _, team := range p.teams {
		object.Spec.Members = append(object.Spec.Members, v1alpha1.Member{NamespaceSelector: kit.Selector("team=" + team)})
	}
	if p.required {
		object.Spec.Placement = v1alpha1.PlacementRequired
	}
	if p.lastResort {
		object.Spec.Outsiders = v1alpha1.OutsidersLastResort
	}
	return object
}
