package bench

import (
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Report is the result of a benchmark, and the form of its JSON.
type Report struct {
	// Stock, Berth and Others hold the schedulers' versions.
	Stock                    string            `json:"stock,omitempty"`
	Berth                    string            `json:"berth,omitempty"`
	Others                   map[string]string `json:"others,omitempty"`
	Server                   string            `json:"server"`
	Platform                 string            `json:"platform"`
	CPUs                     int               `json:"cpus"`
	QPS                      float32           `json:"qps"`
	PercentageOfNodesToScore int32             `json:"percentageOfNodesToScore"`
	Rate                     float64           `json:"rate,omitempty"`
	Cases                    []Case            `json:"cases"`

	versions []string
}

// Case is one workload at one size.
type Case struct {
	Workload string `json:"workload"`
	Nodes    int    `json:"nodes"`
	Pods     int    `json:"pods"`
	// Neighbours is the number of pods that were running already, outside kube-system.
	Neighbours int `json:"neighbours"`
	// CeilingPodsPerSecond is the fastest run of a contender that only binds.
	CeilingPodsPerSecond float64 `json:"ceilingPodsPerSecond"`
	// StockFlags is what the stock scheduler was given to help it.
	StockFlags []string          `json:"stockFlags,omitempty"`
	Stock      Result            `json:"stock,omitzero"`
	Berth      Result            `json:"berth,omitzero"`
	Others     map[string]Result `json:"others,omitempty"`
	// WithinNoise is set if stock's and Berth's speeds differ by no more than one scheduler's runs do.
	WithinNoise bool `json:"withinNoise"`

	// results is all of them, in the order of the schedulers.
	results []Result
}

// Result is one scheduler's runs of a case.
type Result struct {
	// Summary has the median of each figure of speed and cost, and the worst of each figure of quality.
	Summary Measurement `json:"summary"`
	// SpreadPercent is the gap between the fastest and slowest run, against the median. One run has none.
	SpreadPercent float64 `json:"spreadPercent,omitempty"`
	// PercentOfCeiling is left out where pods were left waiting, or the runs were too noisy to find the ceiling.
	PercentOfCeiling float64       `json:"percentOfCeiling,omitempty"`
	Runs             []Measurement `json:"runs"`

	name  string
	flags []string
}

// Measurement is one run.
type Measurement struct {
	PodsPerSecond float64 `json:"podsPerSecond"`
	// A pod's latency runs from the scheduler's start on the backlog until a watcher sees the pod bound.
	LatencyP50Seconds float64 `json:"latencyP50Seconds"`
	LatencyP99Seconds float64 `json:"latencyP99Seconds"`
	// These run from a pod's creation instead, while pods arrive at the report's rate.
	ArrivalP50Seconds float64 `json:"arrivalP50Seconds,omitempty"`
	ArrivalP99Seconds float64 `json:"arrivalP99Seconds,omitempty"`
	// SustainedPodsPerSecond is the highest rate of arrivals at which that p99 stayed under a second.
	SustainedPodsPerSecond float64 `json:"sustainedPodsPerSecond,omitempty"`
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

// file stores a scheduler's value where the JSON has it.
func file[T any](name string, value T, stock, berth *T, others *map[string]T) {
	switch {
	case name == Stock:
		*stock = value
	case name == Berth:
		*berth = value
	case *others == nil:
		*others = map[string]T{name: value}
	default:
		(*others)[name] = value
	}
}

func (r *Report) add(name, version string) {
	file(name, version, &r.Stock, &r.Berth, &r.Others)
	r.versions = append(r.versions, name+": "+version)
}

// latencies returns the median, the 99th percentile and the longest of the times from each pod's start to its binding.
func latencies(bindings []binding, start func(pod int) time.Time) (p50, p99, longest float64) {
	if len(bindings) == 0 {
		return 0, 0, 0
	}
	seconds := make([]float64, len(bindings))
	for i, bound := range bindings {
		seconds[i] = bound.seen.Sub(start(bound.pod)).Seconds()
	}
	slices.Sort(seconds)
	at := func(quantile float64) float64 { return seconds[int(math.Ceil(quantile*float64(len(seconds))))-1] }
	return at(0.5), at(0.99), at(1)
}

func measure(zoneOf map[string]string, seen *outcomes, cost usage) Measurement {
	m := Measurement{CPUMillisPerPod: max(cost.cpu.Seconds(), 0) * 1000 / float64(len(seen.bindings)+len(seen.waiting)), PeakMemoryBytes: cost.peakMemory}
	var longest float64
	if m.LatencyP50Seconds, m.LatencyP99Seconds, longest = latencies(seen.bindings, func(int) time.Time { return seen.began }); longest > 0 {
		m.PodsPerSecond = float64(len(seen.bindings)) / longest
	}
	m.MostOnANode, m.ZoneSkew = worstSpread(zoneOf, seen.bindings)
	for _, message := range slices.Sorted(maps.Values(seen.waiting)) {
		if len(m.Waiting) == 0 || message != m.Waiting[len(m.Waiting)-1].Reason {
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
func arrivalP50(m Measurement) float64 { return m.ArrivalP50Seconds }
func arrivalP99(m Measurement) float64 { return m.ArrivalP99Seconds }
func sustained(m Measurement) float64  { return m.SustainedPodsPerSecond }
func lastEvent(m Measurement) float64  { return m.LastEventSeconds }
func cpuPerPod(m Measurement) float64  { return m.CPUMillisPerPod }
func peakMemory(m Measurement) float64 { return float64(m.PeakMemoryBytes) }

// values returns a figure of each run, lowest first.
func (r Result) values(of figure) []float64 {
	values := make([]float64, len(r.Runs))
	for i, run := range r.Runs {
		values[i] = of(run)
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func (r Result) median(of figure) float64 { return median(r.values(of)) }

// gap is the distance between the two runs that are furthest apart.
func (r Result) gap(of figure) float64 { return slices.Max(r.values(of)) - slices.Min(r.values(of)) }

func withinNoise(a, b Result, of figure) bool {
	return len(a.Runs) > 1 && len(b.Runs) > 1 && math.Abs(a.median(of)-b.median(of)) <= max(a.gap(of), b.gap(of))
}

// add summarizes a scheduler's runs.
func (c *Case) add(name string, flags []string, runs []Measurement) {
	r := Result{name: name, flags: flags, Runs: runs}
	r.Summary = Measurement{
		PodsPerSecond: r.median(speed), LastEventSeconds: r.median(lastEvent), CPUMillisPerPod: r.median(cpuPerPod), PeakMemoryBytes: int64(r.median(peakMemory)),
		LatencyP50Seconds: r.median(func(m Measurement) float64 { return m.LatencyP50Seconds }),
		LatencyP99Seconds: r.median(func(m Measurement) float64 { return m.LatencyP99Seconds }),
		ArrivalP50Seconds: r.median(arrivalP50), ArrivalP99Seconds: r.median(arrivalP99), SustainedPodsPerSecond: r.median(sustained),
	}
	for _, run := range runs {
		r.Summary.MostOnANode, r.Summary.ZoneSkew = max(r.Summary.MostOnANode, run.MostOnANode), max(r.Summary.ZoneSkew, run.ZoneSkew)
		if run.unplaced() > r.Summary.unplaced() {
			r.Summary.Waiting = run.Waiting
		}
	}
	if typical := r.Summary.PodsPerSecond; typical > 0 {
		r.SpreadPercent = 100 * r.gap(speed) / typical
		if typical <= c.CeilingPodsPerSecond && r.Summary.unplaced() == 0 {
			r.PercentOfCeiling = 100 * typical / c.CeilingPodsPerSecond
		}
	}
	file(name, r, &c.Stock, &c.Berth, &c.Others)
	c.results, c.StockFlags, c.WithinNoise = append(c.results, r), c.Stock.flags, withinNoise(c.Stock, c.Berth, speed)
}
