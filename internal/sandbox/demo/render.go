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

	"berth.dev/berth/internal/termtext"
)

const (
	columns = 100
	indent  = 2

	opening = "Starting a real etcd and kube-apiserver in this process. Each story runs the same manifests twice,\n" +
		"changing only schedulerName, and reads back from the cluster where the pods went.\n"
	closing = "\nThe manifests are in manifests/examples. To try your own with kubectl, run: bin/berth-sandbox up\n"
)

func render(p termtext.Painter, result Result, number, of int) string {
	title := fmt.Sprintf("%d/%d  %s", number, of, result.Story.Title)
	rule := strings.Repeat("─", max(columns-termtext.Width(title+result.Story.Name)-2, 0))
	setting := termtext.Table{Indent: indent, Widths: []int{columns - indent}, Rows: [][]termtext.Cell{termtext.Row(termtext.Plain, result.Story.Setting)}}
	return fmt.Sprintf("\n%s %s\n%s\n%s\n%s", p.Paint(termtext.Bold, title), p.Paint(termtext.Faint, rule+" "+result.Story.Name),
		setting.Render(p), nodeTable(result.Nodes).Render(p), fateTable(result).Render(p))
}

func nodeTable(nodes []corev1.Node) termtext.Table {
	const rolePrefix = "node-role.kubernetes.io/"
	rows := [][]termtext.Cell{termtext.Row(termtext.Faint, "NODE", "ROLE", "CPU", "MEMORY", "POD CIDR", "TAINTS")}
	for _, node := range nodes {
		var roles, taints []string
		for _, label := range slices.Sorted(maps.Keys(node.Labels)) {
			if role, ok := strings.CutPrefix(label, rolePrefix); ok {
				roles = append(roles, role)
			}
		}
		for _, taint := range node.Spec.Taints {
			taints = append(taints, strings.TrimPrefix(taint.ToString(), rolePrefix))
		}
		size := node.Status.Allocatable
		rows = append(rows, termtext.Row(termtext.Faint, node.Name, list(roles), size.Cpu().String(), size.Memory().String(),
			list(node.Spec.PodCIDRs), list(taints)))
	}
	return termtext.Table{Indent: indent, Rows: rows}
}

func list(items []string) string {
	return cmp.Or(strings.Join(items, ","), "-")
}

func fateTable(result Result) termtext.Table {
	workloads := sets.New[string]()
	for _, fate := range slices.Concat(result.Stock, result.Berth) {
		workloads.Insert(fate.Workload)
	}
	rows := [][]termtext.Cell{termtext.Row(termtext.Bold, "PODS OF", "STOCK SCHEDULER", "BERTH")}
	for _, workload := range sets.List(workloads) {
		// A long name breaks after its namespace.
		name := termtext.Cell{{Text: workload}}
		if namespace, rest, ok := strings.Cut(workload, "/"); ok && len(workload) > nameColumns {
			name = termtext.Cell{{Text: namespace + "/"}, {Text: rest}}
		}
		rows = append(rows, []termtext.Cell{name, fateCell(result.Stock, workload), fateCell(result.Berth, workload)})
	}
	return termtext.Table{Indent: indent, Widths: []int{nameColumns, fateColumns, fateColumns}, Rows: rows}
}

const (
	nameColumns = 17
	fateColumns = 37
)

// fateCell counts the pods of a workload that share a fate, the running ones first.
func fateCell(fates []Fate, workload string) termtext.Cell {
	counts := map[Fate]int{}
	for _, fate := range fates {
		if fate.Workload == workload {
			fate.Why = gist(fate.Why)
			counts[fate]++
		}
	}
	order := []State{Running, Creating, Pending}
	var cell termtext.Cell
	for _, fate := range slices.SortedFunc(maps.Keys(counts), func(a, b Fate) int {
		return cmp.Or(slices.Index(order, a.State)-slices.Index(order, b.State), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Why, b.Why))
	}) {
		switch fate.State {
		case Running:
			cell = append(cell, termtext.Line{Text: fmt.Sprintf("%d running on %s", counts[fate], fate.Node), Style: termtext.Green})
			continue
		case Creating:
			cell = append(cell, termtext.Line{Text: fmt.Sprintf("%d STUCK on %s", counts[fate], fate.Node), Style: termtext.Red})
		case Pending:
			cell = append(cell, termtext.Line{Text: fmt.Sprintf("%d PENDING", counts[fate]), Style: termtext.Yellow})
		}
		for _, reason := range strings.Split(fate.Why, "\n") {
			cell = append(cell, termtext.Line{Text: reason, Style: termtext.Faint, Indent: indent})
		}
	}
	return cell
}

var (
	boilerplate = regexp.MustCompile(`^\d+/\d+ nodes are available: |\. (no new claims|preemption:).*|\.$|^Failed to create pod sandbox: .*range \d+: `)
	nextReason  = regexp.MustCompile(`, (\d+ )`)
)

// gist cuts a message down to its reasons, one to a line.
func gist(message string) string {
	return nextReason.ReplaceAllString(boilerplate.ReplaceAllString(message, ""), "\n$1")
}
