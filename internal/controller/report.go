package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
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

// asExpected is the reason of a warning that does not apply.
const asExpected = "AsExpected"

func (r *report) conditions() []metav1.Condition {
	overlap := warning(v1alpha1.ConditionOverlap, len(r.overlaps) > 0, "SharesNodes",
		fmt.Sprintf("Some of the nodes are also in %s. Such a node takes a pod only if each of its pools does.", nameList("pool", r.overlaps.UnsortedList())))
	coversAll := warning(v1alpha1.ConditionCoversAllWorkers, r.coversAll, "NoSharedWorker",
		"The pool selects every worker, so none is left for outsiders. Under enforcement that includes cluster add-ons that do not tolerate its taint.")
	conditions := []metav1.Condition{r.enforced(), r.missingRights()}
	for _, condition := range []metav1.Condition{r.noNodes(), overlap, r.taintConflict(), coversAll} {
		if !r.view.synced(nodeKind) {
			condition.Status, condition.Reason = metav1.ConditionUnknown, v1alpha1.ReasonMissingRights
			condition.Message = r.view.missing.intersect(readRights(nodeKind)...).explain()
		}
		conditions = append(conditions, condition)
	}
	return conditions
}

func warning(conditionType string, applies bool, reason, message string) metav1.Condition {
	if !applies {
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: asExpected}
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: message}
}

func (r *report) noNodes() metav1.Condition {
	if r.pool.Broken != nil {
		return warning(v1alpha1.ConditionNoNodes, len(r.nodes) == 0, v1alpha1.ReasonInvalidSpec, r.pool.Broken.Error())
	}
	return warning(v1alpha1.ConditionNoNodes, len(r.nodes) == 0, "SelectorMatchesNothing",
		"No node matches spec.nodeSelector. Compare it with `kubectl get nodes --show-labels`.")
}

func (r *report) taintConflict() metav1.Condition {
	if len(r.blocked) > 0 {
		return warning(v1alpha1.ConditionTaintConflict, true, "KeyInUse", fmt.Sprintf(
			"The taint %s can't go on %s: a node has one value for a key and effect. Remove the other taint, or give this pool another spec.taint.key.",
			r.pool.Taint.ToString(), nameList("node", r.blocked)))
	}
	var others []string
	for _, other := range r.pool.SameTaint {
		if other.HasMembersBeyond(r.pool) || r.pool.HasMembersBeyond(other) {
			others = append(others, other.Name)
		}
	}
	return warning(v1alpha1.ConditionTaintConflict, len(others) > 0, "TaintShared", fmt.Sprintf(
		"%s is also the taint of %s, with other members. Other schedulers can't tell such pools apart: give each its own spec.taint.",
		r.pool.Taint.ToString(), nameList("pool", others)))
}

// missingRights names only the rights that this pool needs.
func (r *report) missingRights() metav1.Condition {
	needed := slices.Concat(readRights(nodeKind, podKind, namespaceKind), r.policies.missing)
	if r.pool.Enforced() {
		needed = append(needed, readRights(policyKinds...)...)
	}
	if r.hold.Reason != "" {
		needed = append(needed, readRights(daemonSetKind)...)
	}
	if r.pool.Enforced() || len(r.staleTainted) > 0 {
		needed = append(needed, patchNodes)
	}
	missing := r.view.missing.intersect(needed...)
	return warning(v1alpha1.ConditionMissingRights, len(missing) > 0, "Forbidden", missing.explain())
}

func (r *report) enforced() metav1.Condition {
	condition := metav1.Condition{Type: v1alpha1.ConditionEnforced, Status: metav1.ConditionFalse}
	switch {
	case r.hold.Reason != "":
		condition.Reason, condition.Message = r.hold.Reason, r.hold.Message
	case !r.pool.Enforced():
		condition.Reason, condition.Message = r.enforcementOff()
	case r.pool.Invalid != nil:
		condition.Reason, condition.Message = v1alpha1.ReasonInvalidSpec, r.pool.Invalid.Error()
	case !r.view.synced(nodeKind):
		condition.Status, condition.Reason = metav1.ConditionUnknown, v1alpha1.ReasonMissingRights
		condition.Message = r.view.missing.intersect(readRights(nodeKind)...).explain()
	default:
		condition.Reason, condition.Message = r.whyNotEnforced()
		if condition.Reason == "" {
			condition.Status = metav1.ConditionTrue
			condition.Reason, condition.Message = r.enforcementOn()
		}
	}
	if len(r.agentNamespaces) > 0 {
		condition.Message += fmt.Sprintf(" Pods in %s serve these nodes, and Deny refuses an outsider that names its node: add them to the chart's controller.exemptNamespaces.",
			nameList("namespace", r.agentNamespaces))
	}
	return condition
}

func (r *report) enforcementOff() (reason, message string) {
	var left []string
	if len(r.staleTainted) > 0 {
		left = append(left, "the taint on "+nameList("node", r.staleTainted))
	}
	if len(r.policies.leftover) > 0 {
		left = append(left, nameList("policy", r.policies.leftover))
	}
	if len(left) > 0 {
		return v1alpha1.ReasonCleanupPending, "spec.enforcement is None, but these are still in place: " + strings.Join(left, "; ") + "."
	}
	return v1alpha1.ReasonNotRequested, "spec.enforcement is None, so only the pods that Berth schedules follow the pool."
}

// whyNotEnforced returns the first reason why enforcement is not in effect, or "" if it is.
func (r *report) whyNotEnforced() (reason, message string) {
	var undone []string
	needed := r.policies.missing
	if len(r.policies.absent) > 0 {
		undone = append(undone, "Not installed: "+nameList("policy", r.policies.absent)+".")
	}
	if len(r.policies.outdated) > 0 {
		undone = append(undone, "Out of date: "+nameList("policy", r.policies.outdated)+".")
	}
	if len(r.untainted) > 0 {
		undone = append(undone, fmt.Sprintf("Without the taint %s: %s.", r.pool.Taint.ToString(), nameList("node", r.untainted)))
	}
	// With no mutating policy, nothing else would taint the next node.
	if len(r.untainted) > 0 || !r.view.mutating {
		needed = append(slices.Clip(needed), patchNodes)
	}
	if r.policies.probeErr != nil {
		needed = slices.Concat(needed, readRights(policyKinds...))
	}
	var widerPools []string
	for _, other := range r.pool.SameTaint {
		if other.Enforced() && other.HasMembersBeyond(r.pool) {
			widerPools = append(widerPools, other.Name)
		}
	}

	switch missing := r.view.missing.intersect(needed...); {
	case len(missing) > 0:
		return v1alpha1.ReasonMissingRights, strings.Join(append(undone, missing.explain()), " ")
	case r.policies.writeErr != nil:
		return v1alpha1.ReasonPolicyWriteFailed, r.policies.writeErr.Error()
	case r.policies.probeErr != nil:
		return v1alpha1.ReasonPoliciesPending, fmt.Sprintf("Waiting: %v. A policy takes about a second to act, if its admission plugin is on.", r.policies.probeErr)
	case len(r.untainted) > 0:
		return v1alpha1.ReasonTaintsPending, strings.Join(undone, " ")
	case len(r.blocked) > 0:
		return v1alpha1.ReasonTaintConflict, r.taintConflict().Message
	case len(widerPools) > 0:
		return v1alpha1.ReasonTaintConflict, fmt.Sprintf("The members of %s may tolerate this pool's taint, which is theirs too. Give each pool its own spec.taint.", nameList("pool", widerPools))
	default:
		return "", ""
	}
}

func (r *report) enforcementOn() (reason, message string) {
	message = "An outsider's pod that tolerates the taint or names one of the nodes is denied."
	if r.pool.Object.Spec.Enforcement == v1alpha1.EnforcementWarn {
		message = "An outsider's pod that tolerates the taint or names one of the nodes draws a warning."
	}
	if r.view.mutating {
		reason = v1alpha1.ReasonAtAdmission
		message += fmt.Sprintf(" Nodes get the taint %s as they register, and members get its toleration.", r.pool.Taint.ToString())
	} else {
		reason = v1alpha1.ReasonWindowRemains
		message += fmt.Sprintf(" This server has no MutatingAdmissionPolicy v1 (Kubernetes 1.36), so a window remains between a node's registration "+
			"and its taint, and members on other schedulers need the toleration for %s in their own spec.", r.pool.Taint.ToString())
	}
	if len(r.controlPlane) > 0 {
		message += fmt.Sprintf(" Berth does not taint the control plane: %s.", nameList("node", r.controlPlane))
	}
	return reason, message
}

// nameList returns "node a", or "nodes a, b, c and 4 more".
func nameList(noun string, names []string) string {
	return english.PluralWord(len(names), noun, "") + " " + text.List(slices.Sorted(slices.Values(names)))
}
