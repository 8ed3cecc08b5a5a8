package bench

import (
	"fmt"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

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
			// The legend goes in the room above the highest point.
			p.Y.Max *= 1.4
			p.Draw(tiles[i][j])
		}
	}
	_, err := svg.WriteTo(out)
	return err
}

// panel has the logarithm of the cluster's size across it.
func panel(cases []Case, title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Min, p.Legend.Top = cases[0].Workload+": "+title, "nodes", 0, true
	p.Legend.TextStyle.Font.Size = 9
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
