package controller

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/controller/admission"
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
	// overlaps names the other pools that select one of the nodes.
	overlaps []string
	// These name some of the pool's nodes: controlPlane are never tainted, untainted still need the taint, and
	// blocked have its key and effect with another value.
	controlPlane, untainted, blocked []string
	// staleTainted names the nodes from which Berth still has to remove the pool's taint.
	staleTainted []string
}

func newReport(v *view, settings admission.Settings, pool *admission.Pool, all []*admission.Pool, nodes []*v1.Node) *report {
	r := &report{view: v, pool: pool, coversAll: settings.CoversAllWorkers(pool, nodes)}
	for _, node := range nodes {
		existing := findTaint(node, pool.Taint)
		if existing != nil && existing.Value == pool.Taint.Value && admission.Added(node, existing) {
			if after := findTaint(settings.Retaint(node, all), pool.Taint); after == nil || after.Value != existing.Value {
				r.staleTainted = append(r.staleTainted, node.Name)
			}
		}
		if !pool.Selects(node) {
			continue
		}
		r.nodes = append(r.nodes, node)
		switch {
		case settings.IsControlPlane(node):
			r.controlPlane = append(r.controlPlane, node.Name)
		case existing == nil:
			r.untainted = append(r.untainted, node.Name)
		case existing.Value != pool.Taint.Value:
			r.blocked = append(r.blocked, fmt.Sprintf("%s (%s)", node.Name, existing.ToString()))
		}
	}
	for _, other := range all {
		if other != pool && slices.ContainsFunc(r.nodes, other.Selects) {
			r.overlaps = append(r.overlaps, other.Name)
		}
	}
	return r
}

// findTaint returns the node's taint that has this one's key and effect. A node can have only one.
func findTaint(node *v1.Node, taint v1.Taint) *v1.Taint {
	for i := range node.Spec.Taints {
		if node.Spec.Taints[i].MatchTaint(&taint) {
			return &node.Spec.Taints[i]
		}
	}
	return nil
}

// fill brings a status up to date. pods are those on the pool's nodes, trimmed.
func (r *report) fill(status *v1alpha1.DedicatedPoolStatus, namespaces []*v1.Namespace, pods []*v1.Pod) {
	last := *status
	*status = v1alpha1.DedicatedPoolStatus{ObservedGeneration: r.pool.Object.Generation, Conditions: last.Conditions}
	if r.view.synced(namespaceKind) {
		status.MemberNamespaces = count(namespaces, func(namespace *v1.Namespace) bool { return r.pool.HasNamespace(namespace.Labels) })
	}
	if r.view.synced(nodeKind) {
		status.Nodes, status.ReadyNodes = new(int32(len(r.nodes))), count(r.nodes, isReady)
		status.Allocatable = sum(r.nodes, func(node *v1.Node) v1.ResourceList { return node.Status.Allocatable })
		if r.view.synced(podKind) {
			status.Requested = sum(pods, func(pod *v1.Pod) v1.ResourceList { return pod.Spec.Resources.Requests })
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

func count[T any](items []T, counts func(T) bool) *int32 {
	var n int32
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return &n
}

func sum[T any](items []T, of func(T) v1.ResourceList) *v1alpha1.Resources {
	var total v1alpha1.Resources
	for _, item := range items {
		list := of(item)
		total.CPU.Add(list[v1.ResourceCPU])
		total.Memory.Add(list[v1.ResourceMemory])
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
