package rules

import (
	"math"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// ceiling is far above any machine, and low enough that sums over a node's pods can't overflow.
const ceiling = 1 << 50

// Amount is a quantity of CPU and of memory.
type Amount struct {
	MilliCPU int64
	Memory   int64
}

// AmountOf reads the CPU and memory in a resource list.
func AmountOf(list v1.ResourceList) Amount {
	return Amount{MilliCPU: scaled(list[v1.ResourceCPU], resource.Milli), Memory: scaled(list[v1.ResourceMemory], 0)}
}

func scaled(quantity resource.Quantity, scale resource.Scale) int64 {
	// An exact comparison with 1e10000000 would take seconds.
	switch {
	case quantity.Sign() <= 0:
		return 0
	case quantity.AsApproximateFloat64() > ceiling*math.Pow10(int(scale)):
		return ceiling
	default:
		return quantity.ScaledValue(scale)
	}
}

// AmountIn reads one of the scheduler's sums, in which a negative figure has overflowed.
func AmountIn(sum interface {
	GetMilliCPU() int64
	GetMemory() int64
}) Amount {
	return Amount{int64(min(uint64(sum.GetMilliCPU()), ceiling)), int64(min(uint64(sum.GetMemory()), ceiling))}
}

// Plus returns a + b.
func (a Amount) Plus(b Amount) Amount {
	return Amount{a.MilliCPU + b.MilliCPU, a.Memory + b.Memory}
}

// Beyond returns by how much a exceeds b in each resource, or zero where it does not.
func (a Amount) Beyond(b Amount) Amount {
	return Amount{max(a.MilliCPU-b.MilliCPU, 0), max(a.Memory-b.Memory, 0)}
}

// AtLeast returns the larger of a and b in each resource.
func (a Amount) AtLeast(b Amount) Amount {
	return Amount{max(a.MilliCPU, b.MilliCPU), max(a.Memory, b.Memory)}
}

// Exceeds reports whether a is larger than b in either resource.
func (a Amount) Exceeds(b Amount) bool {
	return a.Beyond(b) != Amount{}
}

// Of returns the CPU, in thousandths, or the memory.
func (a Amount) Of(name v1.ResourceName) int64 {
	if name == v1.ResourceCPU {
		return a.MilliCPU
	}
	return a.Memory
}

// HotPercent is the use of CPU or memory above which a node is hot.
const HotPercent = 80

// PercentOf returns the larger of a's shares of the whole's CPU and memory, leaving out one that the whole lacks.
func (a Amount) PercentOf(whole Amount) float64 {
	share := func(part, whole int64) float64 {
		if whole <= 0 {
			return 0
		}
		return 100 * float64(part) / float64(whole)
	}
	return max(share(a.MilliCPU, whole.MilliCPU), share(a.Memory, whole.Memory))
}

// CapacityOf returns the size of the whole machine, which is what a usage sample measures.
func CapacityOf(node *v1.Node) Amount {
	return AmountOf(node.Status.Capacity).AtLeast(AmountOf(node.Status.Allocatable))
}
