package explain

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// findTypos returns the pod's requests that no node could meet, and that look like a wrong unit or a misspelt name. Each has
// its resource as its topic.
func (t *podDiagnosis) findTypos() []Reason {
	var reasons []Reason
	all := resourcesIn(&t.pod.Spec)
	for _, container := range slices.Sorted(maps.Keys(all)) {
		requests := all[container].Requests
		for _, name := range slices.Sorted(maps.Keys(requests)) {
			reason, misspelt := t.wrongUnit(name, requests)
			if !misspelt {
				reason, misspelt = t.wrongName(name)
			}
			if misspelt && !slices.ContainsFunc(reasons, func(known Reason) bool { return known.topic == string(name) }) {
				reason.Rule, reason.topic = names.NodeResourcesFit, string(name)
				reasons = append(reasons, reason)
			}
		}
	}
	return reasons
}

func (t *podDiagnosis) wrongUnit(name v1.ResourceName, requests v1.ResourceList) (Reason, bool) {
	written := requests[name]
	meant, misspelt := t.meantQuantity(name, written)
	if !misspelt {
		return Reason{}, false
	}
	reason := Reason{Text: fmt.Sprintf("%s: requests %s, far more than any node has; did you mean %s?", text.Resource(name), &written, &meant)}
	step := plugin.Remedy{
		Kind: LowerResources, Subject: "unit of " + string(name), Cost: plugin.CostTypo,
		Summary: fmt.Sprintf("request %s of %s in place of %s", &meant, text.Resource(name), &written),
	}
	swapped := func(list v1.ResourceList) bool { return name == v1.ResourceCPU && list.Memory().MilliValue()%1000 != 0 }
	if swapped(requests) {
		reason.Text = fmt.Sprintf("requests %s of CPU and %s of memory; are the two swapped?", &written, requests.Memory())
		step.Summary = "swap the figures for CPU and memory"
	}
	step.EditPod = editResources(func(list v1.ResourceList) {
		switch meant, misspelt := t.meantQuantity(name, list[name]); {
		case misspelt && swapped(list):
			list[v1.ResourceCPU], list[v1.ResourceMemory] = list[v1.ResourceMemory], list[v1.ResourceCPU]
		case misspelt:
			list[name] = meant
		}
	})
	reason.remedies = remediesOf(step)
	return reason, true
}

var numberAndUnit = regexp.MustCompile(`^(\d{1,4})(Mi?|Gi?|k|)$`)

// meantQuantity returns what was probably meant by an amount that is many times the size of the largest node.
func (e *Explainer) meantQuantity(name v1.ResourceName, written resource.Quantity) (resource.Quantity, bool) {
	const (
		timesLargest = 4
		// Millicores are written in round numbers, and few pods ask for less than this many mebibytes.
		roundMillicores, fewMebibytes = 50, 128
	)
	largest, parts := e.largest[name], numberAndUnit.FindStringSubmatch(written.String())
	if parts == nil || largest.IsZero() || written.AsApproximateFloat64() <= timesLargest*largest.AsApproximateFloat64() {
		return written, false
	}
	number, _ := strconv.Atoi(parts[1]) // It is a few digits.
	switch unit := strings.TrimSuffix(parts[2], "i"); {
	case name == v1.ResourceCPU && (unit == "M" || (unit == "" && number%roundMillicores == 0)):
		return resource.MustParse(parts[1] + "m"), true
	case name == v1.ResourceCPU && unit != "":
		return resource.MustParse(parts[1]), true
	case name == v1.ResourceMemory && unit == "G" && number >= fewMebibytes:
		return resource.MustParse(parts[1] + "Mi"), true
	}
	return written, false
}

// realResources are spelt right, however much they look like another vendor's.
var realResources = []string{"nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu", "google.com/tpu"}

func (t *podDiagnosis) wrongName(name v1.ResourceName) (Reason, bool) {
	if _, offered := t.largest[name]; offered || slices.Contains(realResources, string(name)) || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
		return Reason{}, false
	}
	var known []string
	for other, largest := range t.largest {
		if !largest.IsZero() {
			known = append(known, string(other))
		}
	}
	meant, misspelt := text.NearKey(string(name), known)
	return Reason{Text: fmt.Sprintf("requests %s, which no node has; did you mean %s?", name, meant), remedies: remediesOf(plugin.Remedy{
		Kind: CorrectResource, Subject: string(name), Cost: plugin.CostTypo, Summary: fmt.Sprintf("request %s in place of %s", meant, name),
		EditPod: editResources(func(list v1.ResourceList) {
			if quantity, has := list[name]; has {
				delete(list, name)
				list[v1.ResourceName(meant)] = quantity
			}
		}),
	})}, misspelt
}

// editResources returns the edit that changes every list of requests or limits in a pod.
func editResources(change func(v1.ResourceList)) func(*v1.PodTemplateSpec) {
	return func(p *v1.PodTemplateSpec) {
		for _, resources := range resourcesIn(&p.Spec) {
			change(resources.Requests)
			change(resources.Limits)
		}
	}
}
