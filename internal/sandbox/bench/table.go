package bench

import (
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/internal/text"
)

// noiseMark follows a ratio that is within the noise.
const noiseMark = "~"

func (r Report) caption() string {
	return text.Safe(fmt.Sprintf("%s; on %s with %d CPUs", strings.Join(r.versions, "; "), r.Platform, r.CPUs))
}

// Table lays the report out for a terminal.
func (r Report) Table(painter text.Painter) string {
	out := r.caption() + "\n"
	for _, c := range r.Cases {
		title := fmt.Sprintf("%s, %d nodes, %d pods", c.Workload, c.Nodes, c.Pods)
		if c.Neighbours > 0 {
			title += fmt.Sprintf(", beside %d running", c.Neighbours)
		}
		out += "\n" + painter.Paint(text.Bold, title) + "\n" + c.table(r.Rate).Render(painter)
		for _, result := range c.results {
			out += c.remarks(result)
		}
	}
	if strings.Contains(out, "×"+noiseMark) {
		out += "\n" + noiseMark + " marks a ratio within the noise: the schedulers differ by no more than one's own runs do.\n"
	} else if len(r.Cases) > 0 && len(r.Cases[0].results[0].Runs) == 1 {
		out += "\nOne run says nothing of the noise: raise --repeats before you trust a ratio.\n"
	}
	return out
}

// sameWork reports whether each run of the result placed as many pods as each of the first scheduler's.
func (c Case) sameWork(result Result) bool {
	return !slices.ContainsFunc(slices.Concat(result.Runs, c.results[0].Runs), func(run Measurement) bool { return run.unplaced() != result.Runs[0].unplaced() })
}

// table has a column for each scheduler. Each but the first has its ratios to the first, if the two did the same work.
func (c Case) table(rate float64) text.Table {
	table := text.Table{Indent: 2}
	row := func(style text.Style, name string, cell func(Result) string) {
		cells := []string{name}
		for _, result := range c.results {
			cells = append(cells, cell(result))
		}
		// A figure that was not measured has no row.
		if strings.Join(cells[1:], "") != "" {
			table.Rows = append(table.Rows, text.Row(style, cells...))
		}
	}
	number := func(format string, value float64) string {
		if value == 0 {
			return ""
		}
		return fmt.Sprintf(format, value)
	}
	compared := func(name, format string, scale float64, of figure) {
		row(text.Plain, name, func(r Result) string {
			first, cell := c.results[0], number(format, scale*of(r.Summary))
			if r.name == first.name || cell == "" || of(first.Summary) == 0 || !c.sameWork(r) {
				return cell
			}
			cell += fmt.Sprintf("  %.2f×", of(r.Summary)/of(first.Summary))
			if withinNoise(r, first, of) {
				cell += noiseMark
			}
			return cell
		})
	}
	row(text.Faint, "", func(r Result) string { return r.name })
	compared("pods/s, on a backlog", "%.0f", 1, speed)
	row(text.Plain, "  noise", func(r Result) string { return number("%.0f%%", r.SpreadPercent) })
	row(text.Plain, fmt.Sprintf("  of the ceiling, %.0f", c.CeilingPodsPerSecond), func(r Result) string { return number("%.0f%%", r.PercentOfCeiling) })
	compared("  last event", "%.1f s", 1, lastEvent)
	compared("  CPU per pod", "%.2f ms", 1, cpuPerPod)
	compared("  peak memory", "%.0f MiB", 1.0/(1<<20), peakMemory)
	row(text.Plain, "  most on a node, zone skew", func(r Result) string { return fmt.Sprintf("%d, %d", r.Summary.MostOnANode, r.Summary.ZoneSkew) })
	compared(fmt.Sprintf("p50 at %g pods/s", rate), "%.1f ms", 1000, arrivalP50)
	compared(fmt.Sprintf("p99 at %g pods/s", rate), "%.1f ms", 1000, arrivalP99)
	compared("pods/s, with p99 under 1 s", "%.0f", 1, sustained)
	return table
}

// remarks says what the scheduler was given, and why its pods wait.
func (c Case) remarks(r Result) (lines string) {
	const shown = 3
	if len(r.flags) > 0 {
		lines += fmt.Sprintf("  %s ran with %s\n", r.name, strings.Join(r.flags, " "))
	}
	if len(r.Summary.Waiting) > 0 {
		lines += fmt.Sprintf("  %s left %d of %d pods waiting:\n", r.name, r.Summary.unplaced(), c.Pods)
	}
	for i, waiting := range r.Summary.Waiting {
		if i == shown {
			lines += "    --json has the other reasons\n"
			break
		}
		lines += fmt.Sprintf("    %d: %s\n", waiting.Pods, text.Safe(waiting.Reason))
	}
	if first := c.results[0].name; r.name != first && !c.sameWork(r) {
		lines += fmt.Sprintf("  %s has no ratios, since it placed a different number of pods than %s\n", r.name, first)
	}
	return lines
}
