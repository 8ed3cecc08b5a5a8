package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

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

// Chart draws a row for each workload as SVG: speed against the cluster's size, and beside it latency, if that was measured.
func (r Report) Chart(out io.Writer) error {
	const width, height, footer = 380, 250, 20
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	var rows [][]*plot.Plot
	for rest := r.Cases; len(rest) > 0; {
		cases := slices.DeleteFunc(slices.Clone(rest), func(c Case) bool { return c.Workload != rest[0].Workload })
		rest = rest[len(cases):]
		slices.SortFunc(cases, func(a, b Case) int { return a.Nodes - b.Nodes })
		row := []*plot.Plot{panel(cases, "pods bound per second, on a backlog")}
		addLine(row[0], "ceiling", -1, true, cases, func(c Case) []float64 { return []float64{c.CeilingPodsPerSecond} })
		if r.Rate > 0 {
			row = append(row, panel(cases, fmt.Sprintf("ms from creation to binding, at %g pods/s", r.Rate)))
		}
		for i, result := range cases[0].results {
			addLine(row[0], result.name, i, false, cases, func(c Case) []float64 {
				// A speed on other work is not to be compared.
				return slices.DeleteFunc(c.results[i].values(speed), func(float64) bool { return !c.sameWork(c.results[i]) && i > 0 })
			})
			for j, of := range []figure{arrivalP50, arrivalP99}[:2*(len(row)-1)] {
				addLine(row[1], result.name+[]string{" p50", " p99"}[j], i, j == 1, cases, func(c Case) []float64 {
					return c.results[i].values(func(m Measurement) float64 { return 1000 * of(m) })
				})
			}
		}
		rows = append(rows, row)
	}
	svg := vgsvg.New(vg.Length(width*len(rows[0])), vg.Length(height*len(rows)+footer))
	page := draw.New(svg)
	// The plot with no data paints the background, and has the caption under it.
	caption := plot.New()
	caption.HideAxes()
	caption.X.Label.Text, caption.X.Label.TextStyle.Font.Size = r.caption(), 8
	caption.Draw(page)
	tiles := plot.Align(rows, draw.Tiles{Rows: len(rows), Cols: len(rows[0]), PadX: 24, PadY: 16, PadLeft: 8, PadTop: 8, PadRight: 8, PadBottom: footer}, page)
	for i, row := range rows {
		for j, p := range row {
			// The legend goes in the room above the highest point. A round top gives the axis round ticks.
			unit := math.Pow10(int(math.Log10(max(1.3*p.Y.Max, 1))))
			p.Y.Max = unit * math.Ceil(1.3*p.Y.Max/unit)
			p.Draw(tiles[i][j])
		}
	}
	_, err := svg.WriteTo(out)
	return err
}

// panel has the logarithm of the cluster's size across it.
func panel(cases []Case, title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Min, p.Legend.Top, p.Legend.TextStyle.Font.Size = cases[0].Workload+": "+title, "nodes", 0, true, 9
	var ticks plot.ConstantTicks
	for _, c := range cases {
		ticks = append(ticks, plot.Tick{Value: math.Log(float64(c.Nodes)), Label: fmt.Sprint(c.Nodes)})
	}
	p.X.Tick.Marker, p.X.Min, p.X.Max = ticks, ticks[0].Value-0.3, ticks[len(ticks)-1].Value+0.3
	return p
}

// addLine joins the medians of each case's runs, with a bar from the lowest to the highest. A colour of -1 is black.
func addLine(p *plot.Plot, name string, colour int, dashed bool, cases []Case, runs func(Case) []float64) {
	line, bars := &plotter.Line{LineStyle: plotter.DefaultLineStyle}, &plotter.YErrorBars{CapWidth: 6}
	for _, c := range cases {
		if values := runs(c); len(values) > 0 {
			middle := median(values)
			line.XYs = append(line.XYs, plotter.XY{X: math.Log(float64(c.Nodes)), Y: middle})
			bars.YErrors = append(bars.YErrors, struct{ Low, High float64 }{middle - values[0], values[len(values)-1] - middle})
		}
	}
	if colour >= 0 {
		line.Color = plotutil.DarkColors[(2*colour)%len(plotutil.DarkColors)]
	}
	bars.XYs, bars.LineStyle = line.XYs, line.LineStyle
	if dashed {
		line.Dashes = plotutil.Dashes(1)
	}
	p.Add(line, bars, &plotter.Scatter{XYs: line.XYs, GlyphStyle: draw.GlyphStyle{Color: line.Color, Radius: 2, Shape: draw.CircleGlyph{}}})
	p.Legend.Add(name, line)
}
