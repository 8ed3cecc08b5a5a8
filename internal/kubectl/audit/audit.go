// Package audit finds what Berth's rules would not have allowed: the work of other schedulers, installers and time.
package audit

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// Finding is one thing that is wrong, and its fix.
type Finding struct {
	Check string `json:"check"`
	// Objects is what it is about, such as node/master-1.
	Objects []string `json:"objects"`
	Text    string   `json:"text"`
	// Fix says what to do. Changes is the part of it that kubectl can do.
	Fix      string       `json:"fix"`
	Cautions []string     `json:"cautions,omitempty"`
	Changes  []fix.Change `json:"changes,omitempty"`
}

// Run returns what the plugins find, worst first.
func Run(s *offline.Scheduler, kubectl fix.Kubectl) ([]Finding, error) {
	found := auditOptIn(s)
	for _, auditor := range plugin.All[plugin.Auditor](s.Berth.Framework()) {
		found = append(found, auditor.Audit(s.Context(), s.ForPlugins(kubectl))...)
	}
	slices.SortStableFunc(found, func(a, b plugin.Finding) int { return cmp.Compare(a.Severity, b.Severity) })

	findings := make([]Finding, len(found))
	for i, from := range found {
		f := &findings[i]
		*f = Finding{Check: from.Check, Objects: []string{}, Text: from.Text, Fix: from.Fix, Cautions: from.Cautions}
		for _, object := range from.Objects {
			f.Objects = append(f.Objects, cluster.Ref(object))
		}
		var err error
		if from.Edit != nil {
			err = f.addEdit(kubectl, from.Objects[0], from.Edit)
		} else if len(from.Move) > 0 {
			err = f.addMove(s, kubectl, from.Move)
		}
		if err != nil {
			return nil, err
		}
	}
	return findings, nil
}

func (f *Finding) addEdit(kubectl fix.Kubectl, object cluster.Object, edit func(cluster.Object)) error {
	edited := object.DeepCopyObject().(cluster.Object)
	edit(edited)
	change, err := kubectl.Patch(object, edited)
	f.Changes = []fix.Change{change}
	return err
}

// addMove has Berth place the pods again, and says where they would go.
func (f *Finding) addMove(s *offline.Scheduler, kubectl fix.Kubectl, pods []*v1.Pod) error {
	edits := func(pod *v1.Pod) []fix.PodEdit {
		if s.IsBerth(pod.Spec.SchedulerName) {
			return []fix.PodEdit{fix.UseScheduler(pod.Spec.SchedulerName)}
		}
		return []fix.PodEdit{fix.UseScheduler(s.Berth.Name)}
	}
	var owners []cluster.Object
	var nodes []string
	byOwner, undo, stranded := map[cluster.Object][]*v1.Pod{}, offline.Nothing, 0
	for _, pod := range pods {
		f.Objects = append(f.Objects, "pod/"+cluster.NameOf(pod).String())
		owner := workload.Owner(s.State, pod)
		if byOwner[owner] == nil {
			owners = append(owners, owner)
		}
		byOwner[owner] = append(byOwner[owner], pod)
		undo = undo.Then(s.Remove(pod))
	}
	for _, pod := range pods {
		node, unplace := s.Place(fix.Edited(workload.Replacement(pod), edits(pod)...))
		undo = undo.Then(unplace)
		if node == "" {
			stranded++
		} else if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	undo()

	f.Fix = "Have Berth place " + text.List(kube.FullNames(pods)) + " again"
	if len(nodes) > 0 {
		f.Fix += ": it would choose " + text.List(nodes)
	}
	if stranded > 0 {
		f.Cautions = append(f.Cautions, fmt.Sprintf("%s would then be Pending, so make room first", text.Count(stranded, "pod")))
	}
	if s.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: s.Berth.Name}}) != "" {
		f.Cautions = append(f.Cautions, "this needs Berth, which was not seen running in this cluster")
	}
	for _, owner := range owners {
		changes, cautions, err := kubectl.Replace(owner, byOwner[owner], edits(byOwner[owner][0])...)
		if err != nil {
			return err
		}
		f.Changes = append(f.Changes, changes...)
		f.Cautions = append(f.Cautions, slices.DeleteFunc(cautions, func(c string) bool { return slices.Contains(f.Cautions, c) })...)
	}
	return nil
}
