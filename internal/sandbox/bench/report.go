package bench

import (
	"math"
	"runtime"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Report is the result of a benchmark, and the form of its JSON.
type Report struct {
	Stock                    string  `json:"stock"`
	Berth                    string  `json:"berth"`
	Platform                 string  `json:"platform"`
	CPUs                     int     `json:"cpus"`
	QPS                      float32 `json:"qps"`
	PercentageOfNodesToScore int32   `json:"percentageOfNodesToScore"`
	Cases                    []Case  `json:"cases"`
}

// Case is one workload at one size.
type Case struct {
	Workload string `json:"workload"`
	Nodes    int    `json:"nodes"`
	Pods     int    `json:"pods"`
	Stock    Result `json:"stock"`
	Berth    Result `json:"berth"`
}

// Result is one scheduler's runs of a case.
type Result struct {
	// Summary has the median of each figure of speed and cost, and the worst of each figure of quality.
	Summary Measurement `json:"summary"`
	// SpreadPercent is the gap between the fastest and slowest run, against the median.
	SpreadPercent float64       `json:"spreadPercent"`
	Runs          []Measurement `json:"runs"`
}

// Measurement is one run.
type Measurement struct {
	PodsPerSecond float64 `json:"podsPerSecond"`
	// A pod's latency runs from the scheduler's start on the backlog until a watcher sees the pod bound.
	LatencyP50Seconds float64 `json:"latencyP50Seconds"`
	LatencyP99Seconds float64 `json:"latencyP99Seconds"`
	CPUMillisPerPod   float64 `json:"cpuMillisPerPod"`
	PeakMemoryBytes   int64   `json:"peakMemoryBytes"`
	// MostOnANode and ZoneSkew are those of the worst-spread group of replicas.
	MostOnANode int `json:"mostOnANode"`
	ZoneSkew    int `json:"zoneSkew"`
}

func newReport(opts Options, contenders [2]*contender) Report {
	return Report{
		Stock: contenders[0].version, Berth: contenders[1].version,
		Platform: runtime.GOOS + "/" + runtime.GOARCH, CPUs: runtime.NumCPU(),
		QPS: opts.QPS, PercentageOfNodesToScore: opts.PercentageOfNodesToScore,
	}
}

// measure takes the bindings in the order that they were seen.
func measure(p plan, began time.Time, bindings []binding, cost usage) Measurement {
	latency := func(quantile float64) float64 {
		return bindings[int(math.Ceil(quantile*float64(len(bindings))))-1].seen.Sub(began).Seconds()
	}
	m := Measurement{
		PodsPerSecond:     float64(len(bindings)) / latency(1),
		LatencyP50Seconds: latency(0.5),
		LatencyP99Seconds: latency(0.99),
		CPUMillisPerPod:   max(cost.cpu.Seconds(), 0) * 1000 / float64(len(bindings)),
		PeakMemoryBytes:   cost.peakMemory,
	}

	zoneOf := map[string]string{}
	for i := range p.nodes {
		zoneOf[nodeName(i)] = p.node(i).Labels[v1.LabelTopologyZone]
	}
	type place struct{ group, where string }
	onNode, inZone := map[place]int{}, map[place]int{}
	for _, bound := range bindings {
		onNode[place{bound.group, bound.node}]++
		inZone[place{bound.group, zoneOf[bound.node]}]++
		m.MostOnANode = max(m.MostOnANode, onNode[place{bound.group, bound.node}])
	}
	for group := range p.groups {
		counts := make([]int, zones)
		for zone := range counts {
			counts[zone] = inZone[place{groupName(group), zoneOf[nodeName(zone)]}]
		}
		m.ZoneSkew = max(m.ZoneSkew, slices.Max(counts)-slices.Min(counts))
	}
	return m
}

func newCase(p plan, stock, berth []Measurement) Case {
	return Case{Workload: p.name, Nodes: p.nodes, Pods: p.pods, Stock: summarize(stock), Berth: summarize(berth)}
}

func summarize(runs []Measurement) Result {
	sorted := func(figure func(Measurement) float64) []float64 {
		values := make([]float64, len(runs))
		for i, run := range runs {
			values[i] = figure(run)
		}
		slices.Sort(values)
		return values
	}
	median := func(figure func(Measurement) float64) float64 {
		values := sorted(figure)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	speed := func(m Measurement) float64 { return m.PodsPerSecond }

	result := Result{Runs: runs, Summary: Measurement{
		PodsPerSecond:     median(speed),
		LatencyP50Seconds: median(func(m Measurement) float64 { return m.LatencyP50Seconds }),
		LatencyP99Seconds: median(func(m Measurement) float64 { return m.LatencyP99Seconds }),
		CPUMillisPerPod:   median(func(m Measurement) float64 { return m.CPUMillisPerPod }),
		PeakMemoryBytes:   int64(median(func(m Measurement) float64 { return float64(m.PeakMemoryBytes) })),
	}}
	for _, run := range runs {
		result.Summary.MostOnANode = max(result.Summary.MostOnANode, run.MostOnANode)
		result.Summary.ZoneSkew = max(result.Summary.ZoneSkew, run.ZoneSkew)
	}
	speeds := sorted(speed)
	result.SpreadPercent = 100 * (speeds[len(speeds)-1] - speeds[0]) / result.Summary.PodsPerSecond
	return result
}
