package bench

import (
	"fmt"
	"html"
	"strings"

	"berth.dev/berth/internal/text"
)

func (r Report) caption() string {
	return fmt.Sprintf("%s against %s, on %s with %d CPUs", r.Berth, r.Stock, r.Platform, r.CPUs)
}

func (c Case) title() string {
	title := fmt.Sprintf("%s, %d nodes, %d pods", c.Workload, c.Nodes, c.Pods)
	if c.Neighbours > 0 {
		title += fmt.Sprintf(", beside %d running", c.Neighbours)
	}
	return title
}

// noiseMark follows a ratio that is within the noise.
const noiseMark = "~"

// ratio is Berth's figure against stock's.
func (c Case) ratio(of figure) string {
	stock := of(c.Stock.Summary)
	if stock <= 0 {
		return "-"
	}
	ratio := fmt.Sprintf("%.2f×", of(c.Berth.Summary)/stock)
	if c.withinNoise(of) {
		return ratio + noiseMark
	}
	return ratio
}

// Table lays the report out for a terminal.
func (r Report) Table(painter text.Painter) string {
	var cases strings.Builder
	for _, c := range r.Cases {
		cases.WriteString("\n" + painter.Paint(text.Bold, c.title()) + "\n" + c.table().Render(painter))
		if len(c.StockFlags) > 0 {
			cases.WriteString("  stock ran with " + strings.Join(c.StockFlags, " ") + "\n")
		}
		cases.WriteString(whyTheyWait("stock", c.Stock.Summary, c.Pods) + whyTheyWait("berth", c.Berth.Summary, c.Pods))
	}
	out := text.Safe(r.caption()) + "\n" + cases.String()
	if strings.Contains(out, "×"+noiseMark) {
		out += "\n" + noiseMark + " marks a ratio within the noise: the schedulers differ by no more than one's own runs do.\n"
	} else if len(r.Cases) > 0 && len(r.Cases[0].Berth.Runs) == 1 {
		out += "\nOne run says nothing of the noise: raise --repeats before you trust a ratio.\n"
	}
	return out
}

func (c Case) table() text.Table {
	row := func(name string, result Result) []text.Cell {
		m := result.Summary
		return text.Row(text.Plain, name, fmt.Sprintf("%.0f", m.PodsPerSecond), fmt.Sprintf("%.0f%%", result.SpreadPercent), fmt.Sprintf("%.0f%%", result.PercentOfCeiling),
			fmt.Sprintf("%.2f s", m.LatencyP50Seconds), fmt.Sprintf("%.2f s", m.LatencyP99Seconds), fmt.Sprintf("%.2f s", m.LastEventSeconds), fmt.Sprintf("%.2f ms", m.CPUMillisPerPod),
			fmt.Sprintf("%d MiB", m.PeakMemoryBytes>>20), fmt.Sprint(m.MostOnANode), fmt.Sprint(m.ZoneSkew))
	}
	return text.Table{Indent: 2, Rows: [][]text.Cell{
		text.Row(text.Faint, "", "PODS/S", "NOISE", "OF CEILING", "P50", "P99", "LAST EVENT", "CPU PER POD", "PEAK MEMORY", "MOST ON A NODE", "ZONE SKEW"),
		text.Row(text.Plain, binder.name, fmt.Sprintf("%.0f", c.CeilingPodsPerSecond), "", "100%"),
		row("stock", c.Stock),
		row("berth", c.Berth),
		text.Row(text.Bold, "ratio", c.ratio(speed), "", "", c.ratio(latencyP50), c.ratio(latencyP99), c.ratio(lastEvent), c.ratio(cpuPerPod), c.ratio(peakMemory)),
	}}
}

func whyTheyWait(scheduler string, m Measurement, pods int) string {
	const shown = 3
	if len(m.Waiting) == 0 {
		return ""
	}
	lines := fmt.Sprintf("  %s left %d of %d pods waiting:\n", scheduler, m.unplaced(), pods)
	for _, waiting := range m.Waiting[:min(len(m.Waiting), shown)] {
		lines += fmt.Sprintf("    %d: %s\n", waiting.Pods, text.Safe(waiting.Reason))
	}
	if len(m.Waiting) > shown {
		lines += "    --json has the other reasons\n"
	}
	return lines
}

// Chart draws each case's pods a second as SVG: a bar for the median, and a line from the slowest run to the fastest.
func (r Report) Chart() string {
	const width, left, longest, top, caseHeight, barHeight = 760, 70, 560, 64, 74, 20
	fastest := 1.0
	for _, c := range r.Cases {
		_, stock := c.Stock.extremes()
		_, berth := c.Berth.extremes()
		fastest = max(fastest, stock, berth)
	}
	x := func(podsPerSecond float64) float64 { return left + longest*podsPerSecond/fastest }

	var svg strings.Builder
	label := func(x float64, y int, style, words string) {
		fmt.Fprintf(&svg, "<text x=\"%.0f\" y=\"%d\" %s>%s</text>\n", x, y, style, html.EscapeString(text.Safe(words)))
	}
	height := top + caseHeight*len(r.Cases)
	fmt.Fprintf(&svg, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n", width, height)
	fmt.Fprintf(&svg, "<rect width=\"%d\" height=\"%d\" fill=\"#fff\"/>\n", width, height)
	label(16, 26, `font-size="17" font-weight="bold"`, "Pods bound per second")
	label(16, 45, `fill="#666"`, r.caption())
	for i, c := range r.Cases {
		y := top + caseHeight*i
		label(16, y+12, `font-weight="bold"`, c.title())
		for j, bar := range []struct {
			name, colour, note string
			result             Result
		}{
			{"stock", "#9aa3ad", "", c.Stock},
			{"Berth", "#1769aa", " (" + c.ratio(speed) + ")", c.Berth},
		} {
			y, median := y+20+(barHeight+3)*j, bar.result.Summary.PodsPerSecond
			slowest, quickest := bar.result.extremes()
			label(16, y+15, "", bar.name)
			fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", left, y, x(median)-left, barHeight, bar.colour)
			fmt.Fprintf(&svg, "<path d=\"M%.1f %dH%.1f\" stroke=\"#222\"/>\n", x(slowest), y+barHeight/2, x(quickest))
			label(x(quickest)+8, y+15, "", fmt.Sprintf("%.0f%s", median, bar.note))
		}
	}
	return svg.String() + "</svg>\n"
}

func (r Result) extremes() (slowest, fastest float64) {
	speeds := r.sorted(speed)
	return speeds[0], speeds[len(speeds)-1]
}
