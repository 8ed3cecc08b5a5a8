package page

import (
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/text"
)

// groupsShown keeps the fixes on the screen in a varied cluster.
const groupsShown = 10

// Explanations writes each explanation. all shows every group of nodes, however many.
func (p *Page) Explanations(explanations []explain.Explanation, all bool) {
	for i, x := range explanations {
		p.gap()
		style := text.Green
		if x.Verdict.Stuck() {
			style = text.Red
		}
		p.Line(text.Bold+";"+style, fmt.Sprintf("%s %s.", subject(x), x.Summary))
		if !x.Verdict.Stuck() && !slices.ContainsFunc(x.Nodes, func(group explain.NodeGroup) bool { return len(group.Reasons) > 0 }) {
			x.Nodes = nil
		}
		if len(x.Blockers)+len(x.Nodes) > 0 {
			p.gap()
		}
		if len(x.Blockers) > 0 && len(x.Nodes) > 0 {
			heading := "On every node"
			if x.Verdict == explain.NotCreated {
				heading = "At the API server"
			}
			p.item(2, "", text.Bold, heading)
		}
		p.reasons(x.Blockers)
		p.nodeGroups(x, all)
		if len(x.Hints) > 0 {
			p.gap()
		}
		for _, hint := range x.Hints {
			p.item(2, "Hint: ", text.Plain, hint)
		}
		if x.Verdict.Stuck() {
			p.fixes(x, explanations[:i])
		}
	}
}

func subject(x explain.Explanation) string {
	about := []string{"scheduler " + x.Scheduler}
	if x.Workload != "" {
		about = slices.Insert(about, 0, x.Workload)
	}
	if len(x.Pods) > 1 {
		about = slices.Insert(about, 0, fmt.Sprintf("and %d more like it", len(x.Pods)-1))
	}
	return fmt.Sprintf("%s/%s (%s)", x.Namespace, x.Pods[0], strings.Join(about, ", "))
}

func (p *Page) nodeGroups(x explain.Explanation, all bool) {
	for i, group := range x.Nodes {
		if i == groupsShown && !all {
			nodes := 0
			for _, rest := range x.Nodes[i:] {
				nodes += len(rest.Names)
			}
			p.item(2, "", text.Faint, fmt.Sprintf("%s further from fitting: explain --all-nodes shows them", text.Count(nodes, "node")))
			return
		}
		var about []string
		if group.ControlPlane {
			about = append(about, "control plane")
		}
		if len(group.Pools) > 0 {
			about = append(about, "pool "+text.List(group.Pools))
		}
		if group.Varies {
			about = append(about, "figures for "+group.Names[0])
		}
		heading := text.List(group.Names)
		if all {
			heading = strings.Join(group.Names, ", ")
		}
		if len(about) > 0 {
			heading += " (" + strings.Join(about, "; ") + ")"
		}
		p.item(2, "", text.Bold, heading)
		switch {
		case len(group.Reasons) > 0:
			p.reasons(group.Reasons)
		case len(x.Blockers) > 0:
			p.item(4, "+ ", text.Green, "nothing else is in the way")
		default:
			p.item(4, "+ ", text.Green, "fits")
		}
	}
}

func (p *Page) reasons(reasons []explain.Reason) {
	for _, reason := range reasons {
		p.item(4, "- ", text.Plain, reason.Text)
	}
}

// fixes writes an explanation's fixes, unless an earlier one has the same.
func (p *Page) fixes(x explain.Explanation, earlier []explain.Explanation) {
	if len(x.Fixes) == 0 && (x.Verdict == explain.NotNow || x.Verdict == explain.NodeFault) {
		return // Waiting, or the hint, is the answer.
	}
	p.gap()
	same := slices.IndexFunc(earlier, func(other explain.Explanation) bool {
		return len(x.Fixes) > 0 && x.Workload != "" && other.Workload == x.Workload && other.Namespace == x.Namespace &&
			slices.ContainsFunc(other.Fixes, func(f explain.Fix) bool { return f.Summary == x.Fixes[0].Summary && f.Placed == f.Tried && f.Tried > 1 })
	})
	switch {
	case same >= 0:
		p.item(2, "", text.Plain, "See the fixes for "+earlier[same].Pods[0]+", which are for the whole workload.")
		return
	case len(x.Fixes) == 0:
		p.item(2, "", text.Plain, "No fix could be proved.")
		return
	case len(x.Fixes) == 1:
		p.item(2, "", text.Bold, "Fix, proved on a copy of the cluster:")
	default:
		p.item(2, "", text.Bold, "Fixes, each proved on a copy of the cluster. Choose one:")
	}
	for i, f := range x.Fixes {
		p.item(2, fmt.Sprintf("%d. ", i+1), text.Plain, strings.TrimSpace(sentence(f.Summary)+" "+result(f)))
		p.advice(5, f.Cautions, f.Changes...)
	}
}

func result(f explain.Fix) string {
	switch {
	case f.Placed < f.Tried:
		return "" // Its summary starts with that.
	case f.Truncated:
		return fmt.Sprintf("That places the first %d pods, and no more were tried.", f.Tried)
	case f.Tried == 0:
		return "No pod is then left waiting."
	case f.Tried == 1 && slices.Contains(f.Kinds, explain.AddNode):
		return "The pod then has room."
	case f.Tried == 1:
		return "The pod then goes to " + f.Node + "."
	case f.Tried == 2:
		return "That places both pods."
	}
	return fmt.Sprintf("That places all %d pods.", f.Tried)
}
