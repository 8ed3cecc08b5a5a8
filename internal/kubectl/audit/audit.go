// Package audit finds what Berth's rules would not have allowed: the work of other schedulers, installers and time.
package audit

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/text"
)

// Check names a kind of finding.
type Check string

// The checks, in the order of the report.
const (
	UntaintedControlPlane Check = "UntaintedControlPlane"
	OverHeadroom          Check = "OverHeadroom"
	UnsafeGuest           Check = "UnsafeGuest"
	MalformedAnnotation   Check = "MalformedAnnotation"
	MaxPodsAboveAddresses Check = "MaxPodsAboveAddresses"
	UntaintedPoolNode     Check = "UntaintedPoolNode"
	OutsiderInPool        Check = "OutsiderInPool"
	BrokenPool            Check = "BrokenPool"
	EmptyPool             Check = "EmptyPool"
)

// Finding is one thing that is wrong, and its fix.
type Finding struct {
	Check Check `json:"check"`
	// Objects is what it is about, such as node/master-1.
	Objects []string `json:"objects"`
	Text    string   `json:"text"`
	// Fix says what to do. Changes is the part of it that kubectl can do.
	Fix      string       `json:"fix"`
	Cautions []string     `json:"cautions,omitempty"`
	Changes  []fix.Change `json:"changes,omitempty"`
}

type auditor struct {
	*offline.Scheduler
	kubectl  fix.Kubectl
	findings []Finding
	err      error
}

// Run returns the findings.
func Run(s *offline.Scheduler, kubectl fix.Kubectl) ([]Finding, error) {
	a := &auditor{Scheduler: s, kubectl: kubectl, findings: []Finding{}}
	masters := cluster.Where(s.State, s.Policy().IsControlPlane)
	for _, check := range []func(*v1.Node){a.untaintedMaster, a.overHeadroom, a.unsafeGuests} {
		for _, node := range masters {
			check(node)
		}
	}
	a.addresses()
	nodes := cluster.All[*v1.Node](s.State)
	for _, check := range []func(*v1.Node){a.untaintedPoolNode, a.outsiders} {
		for _, node := range nodes {
			check(node)
		}
	}
	a.idlePools(nodes)
	return a.findings, a.err
}

// patching adds a finding whose fix is an edit of the object that it is about.
func patching[T cluster.Object](a *auditor, f Finding, object T, edit func(T)) {
	edited := object.DeepCopyObject().(T)
	edit(edited)
	change, err := a.kubectl.Patch(object, edited)
	if err != nil {
		a.err = err
	}
	f.Objects, f.Changes = []string{cluster.Ref(object)}, []fix.Change{change}
	a.findings = append(a.findings, f)
}

// guests returns the pods of a node that could be elsewhere, and are not already leaving.
func (a *auditor) guests(info fwk.NodeInfo) []*v1.Pod {
	return slices.DeleteFunc(a.Guests(info), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// relocating adds a finding whose fix is to have Berth place the pods again, and says where they would go.
func (a *auditor) relocating(f Finding, pods []*v1.Pod) {
	edits := func(pod *v1.Pod) []fix.PodEdit {
		if a.IsBerth(pod.Spec.SchedulerName) {
			return []fix.PodEdit{fix.UseScheduler(pod.Spec.SchedulerName)}
		}
		return []fix.PodEdit{fix.UseScheduler(a.Berth.Name)}
	}
	var owners []cluster.Object
	var nodes []string
	byOwner, undo, stranded := map[cluster.Object][]*v1.Pod{}, offline.Nothing, 0
	for _, pod := range pods {
		owner := workload.Owner(a.State, pod)
		if byOwner[owner] == nil {
			owners = append(owners, owner)
		}
		byOwner[owner] = append(byOwner[owner], pod)
		undo = undo.Then(a.Remove(pod))
	}
	for _, pod := range pods {
		node, unplace := a.Place(fix.Edited(workload.Replacement(pod), edits(pod)...))
		if undo = undo.Then(unplace); node == "" {
			stranded++
		} else if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	undo()

	f.Fix = "Have Berth place " + describe(pods) + " again"
	if len(nodes) > 0 {
		f.Fix += ": it would choose " + text.List(nodes)
	}
	if stranded > 0 {
		f.Cautions = append(f.Cautions, fmt.Sprintf("%s would then be Pending, so make room first", text.Count(stranded, "pod")))
	}
	if a.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: a.Berth.Name}}) != "" {
		f.Cautions = append(f.Cautions, "this needs Berth, which was not seen running in this cluster")
	}
	for _, owner := range owners {
		changes, cautions, err := a.kubectl.Replace(owner, byOwner[owner], edits(byOwner[owner][0])...)
		if err != nil {
			a.err = err
		}
		f.Changes = append(f.Changes, changes...)
		f.Cautions = append(f.Cautions, slices.DeleteFunc(cautions, func(c string) bool { return slices.Contains(f.Cautions, c) })...)
	}
	a.findings = append(a.findings, f)
}

func describe(pods []*v1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = cluster.NameOf(pod).String()
	}
	return text.List(names)
}

func refs(node *v1.Node, pods []*v1.Pod) []string {
	all := []string{cluster.Ref(node)}
	for _, pod := range pods {
		all = append(all, "pod/"+cluster.NameOf(pod).String())
	}
	return all
}
