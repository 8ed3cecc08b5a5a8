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
	return fmt.Sprintf("%s, %d nodes, %d pods", c.Workload, c.Nodes, c.Pods)
}

func ratio(berth, stock float64) string {
	if stock <= 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f×", berth/stock)
}

// Table lays the report out for a terminal.
func (r Report) Table(painter text.Painter) string {
	var out strings.Builder
	out.WriteString(text.Safe(r.caption()) + "\n")
	for _, c := range r.Cases {
		row := func(name string, result Result) []text.Cell {
			m := result.Summary
			return text.Row(text.Plain, name, fmt.Sprintf("%.0f", m.PodsPerSecond), fmt.Sprintf("%.0f%%", result.SpreadPercent),
				fmt.Sprintf("%.2f s", m.LatencyP50Seconds), fmt.Sprintf("%.2f s", m.LatencyP99Seconds), fmt.Sprintf("%.2f ms", m.CPUMillisPerPod),
				fmt.Sprintf("%d MiB", m.PeakMemoryBytes>>20), fmt.Sprint(m.MostOnANode), fmt.Sprint(m.ZoneSkew))
		}
		stock, berth := c.Stock.Summary, c.Berth.Summary
		table := text.Table{Indent: 2, Rows: [][]text.Cell{
			text.Row(text.Faint, "", "PODS/S", "SPREAD", "P50", "P99", "CPU PER POD", "PEAK MEMORY", "MOST ON A NODE", "ZONE SKEW"),
			row("stock", c.Stock),
			row("berth", c.Berth),
			text.Row(text.Bold, "ratio", ratio(berth.PodsPerSecond, stock.PodsPerSecond), "",
				ratio(berth.LatencyP50Seconds, stock.LatencyP50Seconds), ratio(berth.LatencyP99Seconds, stock.LatencyP99Seconds),
				ratio(berth.CPUMillisPerPod, stock.CPUMillisPerPod), ratio(float64(berth.PeakMemoryBytes), float64(stock.PeakMemoryBytes))),
		}}
		out.WriteString("\n" + painter.Paint(text.Bold, c.title()) + "\n" + table.Render(painter))
	}
	return out.String()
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
	x := func(speed float64) float64 { return left + longest*speed/fastest }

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
			{"Berth", "#1769aa", " (" + ratio(c.Berth.Summary.PodsPerSecond, c.Stock.Summary.PodsPerSecond) + ")", c.Berth},
		} {
			y, speed := y+20+(barHeight+3)*j, bar.result.Summary.PodsPerSecond
			slowest, quickest := bar.result.extremes()
			label(16, y+15, "", bar.name)
			fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", left, y, x(speed)-left, barHeight, bar.colour)
			fmt.Fprintf(&svg, "<path d=\"M%.1f %dH%.1f\" stroke=\"#222\"/>\n", x(slowest), y+barHeight/2, x(quickest))
			label(x(quickest)+8, y+15, "", fmt.Sprintf("%.0f%s", speed, bar.note))
		}
	}
	return svg.String() + "</svg>\n"
}

func (r Result) extremes() (slowest, fastest float64) {
	slowest, fastest = r.Summary.PodsPerSecond, r.Summary.PodsPerSecond
	for _, run := range r.Runs {
		slowest, fastest = min(slowest, run.PodsPerSecond), max(fastest, run.PodsPerSecond)
	}
	return slowest, fastest
}
