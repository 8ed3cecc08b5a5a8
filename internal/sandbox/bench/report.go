package bench

import (
	"maps"
	"math"
	"runtime"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Report is the result of a benchmark, and the form of its JSON.
type Report struct {
	Stock                    string  `json:"stock"`
	Berth                    string  `json:"berth"`
	Server                   string  `json:"server"`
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
	// Neighbours is the number of generated pods that were running already.
	Neighbours int `json:"neighbours"`
	// CeilingPodsPerSecond is the speed of a contender that only binds.
	CeilingPodsPerSecond float64 `json:"ceilingPodsPerSecond"`
	// StockFlags is what the stock scheduler was given to help it.
	StockFlags []string `json:"stockFlags,omitempty"`
	Stock      Result   `json:"stock"`
	Berth      Result   `json:"berth"`
	// WithinNoise is set if the two speeds differ by no more than one scheduler's runs do.
	WithinNoise bool `json:"withinNoise"`
}

// Result is one scheduler's runs of a case.
type Result struct {
	// Summary has the median of each figure of speed and cost, and the worst of each figure of quality.
	Summary Measurement `json:"summary"`
	// SpreadPercent is the gap between the fastest and slowest run, against the median.
	SpreadPercent    float64       `json:"spreadPercent"`
	PercentOfCeiling float64       `json:"percentOfCeiling"`
	Runs             []Measurement `json:"runs"`
}

// Measurement is one run.
type Measurement struct {
	PodsPerSecond float64 `json:"podsPerSecond"`
	// A pod's latency runs from the scheduler's start on the backlog until a watcher sees the pod bound.
	LatencyP50Seconds float64 `json:"latencyP50Seconds"`
	LatencyP99Seconds float64 `json:"latencyP99Seconds"`
	// LastEventSeconds is how long into the backlog the last of its events was stored.
	LastEventSeconds float64 `json:"lastEventSeconds"`
	CPUMillisPerPod  float64 `json:"cpuMillisPerPod"`
	PeakMemoryBytes  int64   `json:"peakMemoryBytes"`
	// MostOnANode and ZoneSkew are those of the worst-spread group of replicas.
	MostOnANode int `json:"mostOnANode"`
	ZoneSkew    int `json:"zoneSkew"`
	// Waiting is the pods that were not placed, with the commonest reason first. Speed and latency leave them out.
	Waiting []Waiting `json:"waiting,omitempty"`
}

// Waiting is the pods that a scheduler refused with one message.
type Waiting struct {
	Pods   int    `json:"pods"`
	Reason string `json:"reason"`
}

func (m Measurement) unplaced() (pods int) {
	for _, waiting := range m.Waiting {
		pods += waiting.Pods
	}
	return pods
}

func newReport(opts Options, contenders [2]*contender) Report {
	return Report{
		Stock: contenders[0].version, Berth: contenders[1].version,
		Platform: runtime.GOOS + "/" + runtime.GOARCH, CPUs: runtime.NumCPU(),
		QPS: opts.QPS, PercentageOfNodesToScore: opts.PercentageOfNodesToScore,
	}
}

// measure takes the bindings in the order that they were seen, and the message of each pod that waits.
func measure(zoneOf map[string]string, began time.Time, bindings []binding, messages []string, cost usage) Measurement {
	m := Measurement{
		CPUMillisPerPod: max(cost.cpu.Seconds(), 0) * 1000 / float64(len(bindings)+len(messages)),
		PeakMemoryBytes: cost.peakMemory,
	}
	if len(bindings) > 0 {
		latency := func(quantile float64) float64 {
			return bindings[int(math.Ceil(quantile*float64(len(bindings))))-1].seen.Sub(began).Seconds()
		}
		m.PodsPerSecond, m.LatencyP50Seconds, m.LatencyP99Seconds = float64(len(bindings))/latency(1), latency(0.5), latency(0.99)
	}
	m.MostOnANode, m.ZoneSkew = worstSpread(zoneOf, bindings)

	slices.Sort(messages)
	for i, message := range messages {
		if i == 0 || message != messages[i-1] {
			m.Waiting = append(m.Waiting, Waiting{Reason: message})
		}
		m.Waiting[len(m.Waiting)-1].Pods++
	}
	slices.SortStableFunc(m.Waiting, func(a, b Waiting) int { return b.Pods - a.Pods })
	return m
}

func worstSpread(zoneOf map[string]string, bindings []binding) (mostOnANode, zoneSkew int) {
	type place struct{ group, where string }
	onNode, inZone, groups := map[place]int{}, map[place]int{}, sets.New[string]()
	for _, bound := range bindings {
		groups.Insert(bound.group)
		onNode[place{bound.group, bound.node}]++
		inZone[place{bound.group, zoneOf[bound.node]}]++
		mostOnANode = max(mostOnANode, onNode[place{bound.group, bound.node}])
	}
	zones := slices.Compact(slices.Sorted(maps.Values(zoneOf)))
	for group := range groups {
		counts := make([]int, len(zones))
		for i, zone := range zones {
			counts[i] = inZone[place{group, zone}]
		}
		zoneSkew = max(zoneSkew, slices.Max(counts)-slices.Min(counts))
	}
	return mostOnANode, zoneSkew
}

// figure reads one figure of speed or cost from a run.
type figure func(Measurement) float64

func speed(m Measurement) float64      { return m.PodsPerSecond }
func latencyP50(m Measurement) float64 { return m.LatencyP50Seconds }
func latencyP99(m Measurement) float64 { return m.LatencyP99Seconds }
func lastEvent(m Measurement) float64  { return m.LastEventSeconds }
func cpuPerPod(m Measurement) float64  { return m.CPUMillisPerPod }
func peakMemory(m Measurement) float64 { return float64(m.PeakMemoryBytes) }

func (r Result) sorted(of figure) []float64 {
	values := make([]float64, len(r.Runs))
	for i, run := range r.Runs {
		values[i] = of(run)
	}
	slices.Sort(values)
	return values
}

func (r Result) median(of figure) float64 {
	values := r.sorted(of)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// gap is the distance between the two runs that are furthest apart.
func (r Result) gap(of figure) float64 {
	values := r.sorted(of)
	return values[len(values)-1] - values[0]
}

func (c Case) withinNoise(of figure) bool {
	return len(c.Berth.Runs) > 1 && math.Abs(c.Berth.median(of)-c.Stock.median(of)) <= max(c.Berth.gap(of), c.Stock.gap(of))
}

func (c *Case) summarize(stock, berth []Measurement) {
	c.Stock, c.Berth = summarize(stock, c.CeilingPodsPerSecond), summarize(berth, c.CeilingPodsPerSecond)
	c.WithinNoise = c.withinNoise(speed)
}

func summarize(runs []Measurement, ceiling float64) Result {
	r := Result{Runs: runs}
	r.Summary = Measurement{
		PodsPerSecond: r.median(speed), LatencyP50Seconds: r.median(latencyP50), LatencyP99Seconds: r.median(latencyP99),
		LastEventSeconds: r.median(lastEvent), CPUMillisPerPod: r.median(cpuPerPod), PeakMemoryBytes: int64(r.median(peakMemory)),
	}
	for _, run := range runs {
		r.Summary.MostOnANode = max(r.Summary.MostOnANode, run.MostOnANode)
		r.Summary.ZoneSkew = max(r.Summary.ZoneSkew, run.ZoneSkew)
		if run.unplaced() > r.Summary.unplaced() {
			r.Summary.Waiting = run.Waiting
		}
	}
	if r.Summary.PodsPerSecond > 0 {
		r.SpreadPercent, r.PercentOfCeiling = 100*r.gap(speed)/r.Summary.PodsPerSecond, 100*r.Summary.PodsPerSecond/ceiling
	}
	return r
}
