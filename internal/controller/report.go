package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// maxMessage keeps a server's error within what a condition may hold.
const maxMessage = 4096

// report holds the facts from which one pool's status is built.
type report struct {
	view     *view
	pool     *admission.Pool
	policies policyState

	nodes     []*v1.Node
	coversAll bool
	// namespaces counts those that can hold members.
	namespaces int32
	// overlaps names the other pools that select one of the nodes.
	overlaps sets.Set[string]
	// These name some of the pool's nodes: controlPlane are never tainted, untainted still need the taint, and
	// blocked have its key and effect with another value.
	controlPlane, untainted, blocked []string
	// staleTainted names the nodes from which Berth still has to remove the pool's taint.
	staleTainted []string
	// hold has a reason if enforcement has yet to begin. The pool then reads as if it asked for none.
	hold metav1.Condition
	// agentNamespaces are those, not exempt, whose pods serve the pool's nodes and are no members.
	agentNamespaces []string
}

// newReports returns a report for each pool, in order of name. It visits each node and namespace once.
func newReports(v *view, settings admission.Settings, pools *poolSet, nodes []*v1.Node, namespaces []*v1.Namespace) []*report {
	reports, byPool := make([]*report, len(pools.all)), map[*admission.Pool]*report{}
	for i, pool := range pools.all {
		reports[i] = &report{view: v, pool: pool, overlaps: sets.New[string]()}
		byPool[pool] = reports[i]
	}

	workers, overlapsSeen, staleTainted := 0, sets.New[string](), map[string][]string{}
	for _, node := range nodes {
		controlPlane := settings.IsControlPlane(node)
		if !controlPlane {
			workers++
		}
		selecting := pools.selecting(node)
		var names []string
		for _, pool := range selecting {
			byPool[pool].addNode(node, controlPlane)
			names = append(names, pool.Name)
		}
		if key := strings.Join(names, ","); len(names) > 1 && !overlapsSeen.Has(key) {
			overlapsSeen.Insert(key)
			for _, pool := range selecting {
				byPool[pool].overlaps.Insert(names...).Delete(pool.Name)
			}
		}
		for _, taint := range node.Spec.Taints {
			if !admission.Added(node, &taint) {
				continue
			}
			if after := findTaint(pools.retaint(settings, node), taint); after == nil || after.Value != taint.Value {
				staleTainted[taint.ToString()] = append(staleTainted[taint.ToString()], node.Name)
			}
		}
	}
	for _, r := range reports {
		r.coversAll = workers > 0 && len(r.nodes)-len(r.controlPlane) == workers
		r.staleTainted = staleTainted[r.pool.Taint.ToString()]
	}

	index := newPoolIndex(pools.all, func(spec *v1alpha1.DedicatedPoolSpec) []*v1alpha1.Selector {
		return text.Map(spec.Members, func(member v1alpha1.Member) *v1alpha1.Selector { return member.NamespaceSelector })
	})
	for _, namespace := range namespaces {
		for _, pool := range index.find(namespace.Labels, func(pool *admission.Pool) bool { return pool.HasNamespace(namespace.Labels) }) {
			byPool[pool].namespaces++
		}
	}
	return reports
}

func (r *report) addNode(node *v1.Node, controlPlane bool) {
	r.nodes = append(r.nodes, node)
	switch existing := findTaint(node, r.pool.Taint); {
	case controlPlane:
		r.controlPlane = append(r.controlPlane, node.Name)
	case existing == nil:
		r.untainted = append(r.untainted, node.Name)
	case existing.Value != r.pool.Taint.Value:
		r.blocked = append(r.blocked, fmt.Sprintf("%s (%s)", node.Name, existing.ToString()))
	}
}

// findAgents finds the namespaces whose node agents Deny would refuse. pods are trimmed.
func (r *report) findAgents(ctx context.Context, settings admission.Settings, pods []*v1.Pod) {
	for _, pod := range pods {
		if !metav1.HasAnnotation(pod.ObjectMeta, nodeAgentMark) || slices.Contains(settings.ExemptNamespaces, pod.Namespace) || slices.Contains(r.agentNamespaces, pod.Namespace) {
			continue
		}
		var namespace v1.Namespace
		if r.view.synced(namespaceKind) && r.view.reader.Get(ctx, types.NamespacedName{Name: pod.Namespace}, &namespace) == nil && !r.pool.HasMember(pod, namespace.Labels) {
			r.agentNamespaces = append(r.agentNamespaces, pod.Namespace)
		}
	}
}

// findTaint returns the node's taint that has this one's key and effect. A node can have only one.
func findTaint(node *v1.Node, taint v1.Taint) *v1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// fill brings a status up to date. pods are those on the pool's nodes, trimmed.
func (r *report) fill(status *v1alpha1.DedicatedPoolStatus, pods []*v1.Pod) {
	last := *status
	*status = v1alpha1.DedicatedPoolStatus{ObservedGeneration: r.pool.Object.Generation, Conditions: last.Conditions}
	if r.view.synced(namespaceKind) {
		status.MemberNamespaces = &r.namespaces
	}
	if r.view.synced(nodeKind) {
		status.Nodes, status.ReadyNodes = new(int32(len(r.nodes))), new(int32(0))
		for _, node := range r.nodes {
			if nodeutil.IsNodeReady(node) {
				*status.ReadyNodes++
			}
		}
		status.Allocatable = sum(r.nodes, func(node *v1.Node) v1.ResourceList { return node.Status.Allocatable })
		if r.view.synced(podKind) {
			status.Requested = sum(pods, func(pod *v1.Pod) v1.ResourceList { return pod.Spec.Containers[0].Resources.Requests })
		} else if r.view.loading(podKind) {
			status.Requested = last.Requested
		}
		status.Summary.CPU, status.Summary.Memory = usage(v1.ResourceCPU, status), usage(v1.ResourceMemory, status)
	}

	var warnings []string
	for _, condition := range r.conditions() {
		if condition.Type != v1alpha1.ConditionEnforced && condition.Status == metav1.ConditionTrue {
			warnings = append(warnings, condition.Type)
		}
		if len(condition.Message) > maxMessage {
			condition.Message = strings.ToValidUTF8(condition.Message[:maxMessage], "") + "..."
		}
		condition.ObservedGeneration = status.ObservedGeneration
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	status.Summary.Warnings = strings.Join(warnings, ",")
}

// A total stops at these, so that it fits an int64 and reads back from the server as it was written.
var (
	maxCPU    = resource.MustParse("1P")
	maxMemory = resource.MustParse("1Ei")
)

func sum[T any](items []T, of func(T) v1.ResourceList) *v1alpha1.Resources {
	var total v1alpha1.Resources
	for _, item := range items {
		list := of(item)
		total.CPU.Add(list[v1.ResourceCPU])
		total.Memory.Add(list[v1.ResourceMemory])
	}
	if total.CPU.Cmp(maxCPU) > 0 {
		total.CPU = maxCPU
	}
	if total.Memory.Cmp(maxMemory) > 0 {
		total.Memory = maxMemory
	}
	return &total
}

// usage reads as "1500m/8", with a question mark for what is not known.
func usage(name v1.ResourceName, status *v1alpha1.DedicatedPoolStatus) string {
	amount := func(r *v1alpha1.Resources) int64 {
		if name == v1.ResourceCPU {
			return r.CPU.MilliValue()
		}
		return r.Memory.Value()
	}
	requested := "?"
	if status.Requested != nil {
		requested = text.Need(name, amount(status.Requested))
	}
	return requested + "/" + text.Room(name, amount(status.Allocatable))
}
