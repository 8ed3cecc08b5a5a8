package demo

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/text"
)

const (
	columns = 100
	indent  = 2

	opening = "Starting a real etcd and kube-apiserver in this process. Each story runs the same manifests twice,\n" +
		"changing only schedulerName, and reads back from the cluster where the pods went.\n"
)

func render(p text.Painter, result Result, number, of int) string {
	title := fmt.Sprintf("%d/%d  %s", number, of, result.Story.Title)
	rule := strings.Repeat("─", max(columns-text.Width(title+result.Story.Name)-2, 0))
	setting := text.Table{Indent: indent, Widths: []int{columns - indent}, Rows: [][]text.Cell{text.Row(text.Plain, result.Story.Setting)}}
	return fmt.Sprintf("\n%s %s\n%s\n%s\n%s", p.Paint(text.Bold, title), p.Paint(text.Faint, rule+" "+result.Story.Name),
		setting.Render(p), nodeTable(result.Nodes).Render(p), outcomeTable(result).Render(p))
}

func nodeTable(nodes []corev1.Node) text.Table {
	const rolePrefix = "node-role.kubernetes.io/"
	rows := [][]text.Cell{text.Row(text.Faint, "NODE", "ROLE", "CPU", "MEMORY", "POD CIDR", "TAINTS")}
	for _, node := range nodes {
		var roles []string
		for _, label := range slices.Sorted(maps.Keys(node.Labels)) {
			if role, ok := strings.CutPrefix(label, rolePrefix); ok {
				roles = append(roles, role)
			}
		}
		taints := text.Map(node.Spec.Taints, func(taint corev1.Taint) string { return strings.TrimPrefix(taint.ToString(), rolePrefix) })
		size := node.Status.Allocatable
		rows = append(rows, text.Row(text.Faint, node.Name, list(roles), size.Cpu().String(), size.Memory().String(),
			list(node.Spec.PodCIDRs), list(taints)))
	}
	return text.Table{Indent: indent, Rows: rows}
}

func list(items []string) string {
	return cmp.Or(strings.Join(items, ","), "-")
}

func outcomeTable(result Result) text.Table {
	workloads := sets.New(text.Map(slices.Concat(result.Stock, result.Berth), func(outcome Outcome) string { return outcome.Workload })...)
	rows := [][]text.Cell{text.Row(text.Bold, "PODS OF", "STOCK SCHEDULER", "BERTH")}
	for _, workload := range sets.List(workloads) {
		// A long name breaks after its namespace.
		name := text.Cell{{Text: workload}}
		if namespace, rest, ok := strings.Cut(workload, "/"); ok && len(workload) > nameColumns {
			name = text.Cell{{Text: namespace + "/"}, {Text: rest}}
		}
		rows = append(rows, []text.Cell{name, outcomeCell(result.Stock, workload), outcomeCell(result.Berth, workload)})
	}
	return text.Table{Indent: indent, Widths: []int{nameColumns, outcomeColumns, outcomeColumns}, Rows: rows}
}

const (
	nameColumns    = 17
	outcomeColumns = 37
)

// outcomeCell counts the pods of a workload that share an outcome, the running ones first.
func outcomeCell(outcomes []Outcome, workload string) text.Cell {
	counts := map[Outcome]int{}
	for _, outcome := range outcomes {
		if outcome.Workload == workload {
			outcome.Why = reasonsOf(outcome.Why)
			counts[outcome]++
		}
	}
	order := []State{Running, Creating, Pending}
	var cell text.Cell
	for _, outcome := range slices.SortedFunc(maps.Keys(counts), func(a, b Outcome) int {
		return cmp.Or(slices.Index(order, a.State)-slices.Index(order, b.State), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Why, b.Why))
	}) {
		switch outcome.State {
		case Running:
			cell = append(cell, text.Line{Text: fmt.Sprintf("%d running on %s", counts[outcome], outcome.Node), Style: text.Green})
		case Creating:
			cell = append(cell, text.Line{Text: fmt.Sprintf("%d STUCK on %s", counts[outcome], outcome.Node), Style: text.Red})
		case Pending:
			cell = append(cell, text.Line{Text: fmt.Sprintf("%d PENDING", counts[outcome]), Style: text.Yellow})
		}
		for reason := range strings.Lines(outcome.Why) {
			cell = append(cell, text.Line{Text: strings.TrimSpace(reason), Style: text.Faint, Indent: indent})
		}
	}
	return cell
}

var (
	boilerplate = regexp.MustCompile(`^\d+/\d+ nodes are available: |\. (no new claims|preemption:).*|\.$|^Failed to create pod sandbox: .*range \d+: `)
	nextReason  = regexp.MustCompile(`, (\d+ )`)
)

// reasonsOf cuts a message down to its reasons, one to a line.
func reasonsOf(message string) string {
	return nextReason.ReplaceAllString(boilerplate.ReplaceAllString(message, ""), "\n$1")
}
