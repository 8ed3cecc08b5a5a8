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
	for _, x := range explanations {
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
			p.item(2, "", text.Bold, "On every node")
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
			p.fixes(x)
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
		if p.reasons(group.Reasons); len(group.Reasons) == 0 {
			p.item(4, "+ ", text.Green, accepts(x))
		}
	}
}

func accepts(x explain.Explanation) string {
	if len(x.Blockers) > 0 {
		return "nothing else is in the way"
	}
	return "fits"
}

func (p *Page) reasons(reasons []explain.Reason) {
	for _, reason := range reasons {
		p.item(4, "- ", text.Plain, reason.Text)
	}
}

func (p *Page) fixes(x explain.Explanation) {
	p.gap()
	switch len(x.Fixes) {
	case 0:
		p.item(2, "", text.Plain, "No small change could be proved to place it.")
		return
	case 1:
		p.item(2, "", text.Bold, "Fix, proved by scheduling again with it applied:")
	default:
		p.item(2, "", text.Bold, "Fixes, each proved by scheduling again with it applied. Any one will do:")
	}
	for i, f := range x.Fixes {
		result := "It then goes to " + f.Node + "."
		switch {
		case slices.Contains(f.Kinds, explain.AddNode) && f.Tried == 1:
			result = "It then fits."
		case f.Placed < f.Tried:
			result = fmt.Sprintf("That places %d of %d pods.", f.Placed, f.Tried)
		case f.Tried < len(x.Pods):
			result = fmt.Sprintf("That places all of the %d pods tried.", f.Tried)
		case f.Tried == 2:
			result = "That places both pods."
		case f.Tried > 2:
			result = fmt.Sprintf("That places all %d pods.", f.Tried)
		}
		p.item(2, fmt.Sprintf("%d. ", i+1), text.Plain, sentence(f.Summary)+" "+result)
		p.advice(5, f.Cautions, f.Changes)
	}
}
