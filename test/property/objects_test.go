package property

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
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
	object.Spec.HostNetwork, object.Spec.Priority = p.hostNetwork, new(int32(p.priority))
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
	for _, member := range entries(p.teams) {
		if p.needsMemory {
			member.Requests = []v1.ResourceName{v1.ResourceMemory}
		}
		object.Spec.Members = append(object.Spec.Members, member)
	}
	if p.terms != nil {
		object.Spec.Lending = &v1alpha1.Lending{MaxPercent: new(int32(p.terms.percent))}
		if p.terms.teams != nil {
			object.Spec.Lending.Borrowers = entries(p.terms.teams)
		}
		if !p.terms.reclaims {
			object.Spec.Lending.Reclaim = v1alpha1.ReclaimNever
		}
	}
	if p.required {
		object.Spec.Placement = v1alpha1.PlacementRequired
	}
	if p.lastResort {
		object.Spec.Outsiders = v1alpha1.OutsidersLastResort
	}
	return object
}

func entries(teams []string) []v1alpha1.Member {
	all := []v1alpha1.Member{}
	for _, team := range teams {
		all = append(all, v1alpha1.Member{NamespaceSelector: kit.Selector("team=" + team)})
	}
	return all
}
