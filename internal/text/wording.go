// Package text words lists, counts and quantities, and prints them safely on a terminal.
package text

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	v1 "k8s.io/api/core/v1"
)

// List joins names as a sentence would, and counts those past the first few.
func List(names []string) string { return ListUpTo(3, names) }

// ListUpTo is List with another count of names.
func ListUpTo(shown int, names []string) string {
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return english.WordSeries(names, "and")
}

// Count returns "1 pod" or "2 pods".
func Count(n int, noun string) string {
	return fmt.Sprintf("%d %s", n, english.PluralWord(n, noun, ""))
}

// Is returns the verb for so many subjects.
func Is(n int) string { return english.PluralWord(n, "is", "are") }

// Need writes an amount that is asked for or used, rounding up. CPU is given in thousandths.
func Need(name v1.ResourceName, amount int64) string {
	return quantity(name, amount, math.Ceil)
}

// Asked is Need for a pod's own request, which it gives as its author would have written it.
func Asked(name v1.ResourceName, amount int64) string {
	const mebibyte = 1 << 20
	if inBytes(name) && amount%mebibyte == 0 && amount%(512*mebibyte) != 0 && amount < 10_000*mebibyte {
		return fmt.Sprintf("%dMi", amount/mebibyte)
	}
	return Need(name, amount)
}

// Room writes an amount that is on offer, rounding down, so that what falls short never reads as enough.
func Room(name v1.ResourceName, amount int64) string {
	return quantity(name, max(amount, 0), math.Floor)
}

// inBytes reports whether the resource is counted in bytes.
func inBytes(name v1.ResourceName) bool {
	return name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

func quantity(name v1.ResourceName, amount int64, round func(float64) float64) string {
	switch {
	case name == v1.ResourceCPU && amount%1000 == 0:
		return strconv.FormatInt(amount/1000, 10)
	case name == v1.ResourceCPU:
		return fmt.Sprintf("%dm", amount)
	case !inBytes(name):
		return strconv.FormatInt(amount, 10)
	}
	value, unit, steps := float64(amount), "", 1.0
	for i, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, larger
		if i >= 2 {
			steps = 10
		}
	}
	return strconv.FormatFloat(round(value*steps)/steps, 'f', -1, 64) + unit
}

// Resource returns a resource's name as prose has it.
func Resource(name v1.ResourceName) string {
	if name == v1.ResourceCPU {
		return "CPU"
	}
	return string(name)
}

// Map returns what word makes of each item.
func Map[T, W any](items []T, word func(T) W) []W {
	words := slices.Grow([]W(nil), len(items))
	for _, item := range items {
		words = append(words, word(item))
	}
	return words
}

// GroupBy gathers the items that share a key, so that they can be told of together. It keeps
// the order in which the groups and their items first appear.
func GroupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, known := index[k]; !known {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

// ByKey is GroupBy for groups that are looked up.
func ByKey[T any, K comparable](items []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range items {
		k := key(item)
		groups[k] = append(groups[k], item)
	}
	return groups
}

// Notes is remarks for a reader, such as cautions or hints.
type Notes []string

// Add adds the notes that are not empty, and are not there already.
func (n *Notes) Add(notes ...string) {
	for _, note := range notes {
		if note != "" && !slices.Contains(*n, note) {
			*n = append(*n, note)
		}
	}
}
