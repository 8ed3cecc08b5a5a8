package explain

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

func (t *podDiagnosis) resources(status *fwk.Status, info fwk.NodeInfo) []Reason {
	lacking := noderesources.Fits(t.pod, info, t.diagnosis.Profile.Framework().SharedDRAManager(), noderesources.ResourceRequestsOptions{
		EnablePodLevelResources:   utilfeature.DefaultFeatureGate.Enabled(features.PodLevelResources),
		EnableDRAExtendedResource: utilfeature.DefaultFeatureGate.Enabled(features.DRAExtendedResource),
	})
	slices.SortFunc(lacking, func(a, b noderesources.InsufficientResource) int { return cmp.Compare(a.ResourceName, b.ResourceName) })
	var reasons []Reason
	for _, lack := range lacking {
		// Fits knows nothing of the resources that the config ignores.
		if slices.Contains(status.Reasons(), lack.Reason) {
			reasons = append(reasons, t.lack(lack, info))
		}
	}
	return orElse(reasons, roomNominated)
}

// roomNominated is the reason where a plugin finds no room and its own figures show some.
var roomNominated = Reason{Text: "its room is promised to a pod that has preempted others there", Temporary: true}

func (t *podDiagnosis) lack(lack noderesources.InsufficientResource, info fwk.NodeInfo) Reason {
	name, left := lack.ResourceName, max(lack.Capacity-lack.Used, 0)
	// What comes with the node never leaves it, and the pod's siblings stay too.
	usable, ofSiblings, siblings := lack.Capacity, int64(0), int64(0)
	for _, resident := range info.GetPods() {
		other := resident.GetPod()
		if !t.stays(other) {
			continue
		}
		amount := int64(1)
		if name != v1.ResourcePods {
			amount = amountOf(resourcehelper.PodRequests(other, resourcehelper.PodResourcesOptions{}), name)
		}
		if t.isSibling(other) {
			ofSiblings, siblings = ofSiblings+amount, siblings+1
		} else {
			usable -= amount
		}
	}
	reason := Reason{topic: string(name), Temporary: lack.Requested <= usable-ofSiblings}
	if name == v1.ResourcePods {
		reason.Text = "holds its maximum of " + text.Count(int(lack.Capacity), "pod")
		return reason
	}
	// A smaller template shrinks the siblings too, so they share what there is.
	share := (left + ofSiblings) / (siblings + 1)
	reason.shortfall, reason.endsWithRollout = 1-float64(left)/float64(max(lack.Requested, 1)), siblings > 0 && lack.Requested <= share
	needs := fmt.Sprintf("%s: needs %s; ", text.Resource(name), text.Asked(name, lack.Requested))
	switch {
	case lack.Capacity == 0:
		reason.Text = needs + "the node has none"
	case lack.Requested > lack.Capacity:
		reason.Text = needs + fmt.Sprintf("the node has %s in all", text.Room(name, lack.Capacity))
	case lack.Requested > usable:
		reason.Text = needs + fmt.Sprintf("the node has %s beside its DaemonSet and static pods", text.Room(name, usable))
	default:
		reason.Text = needs + fmt.Sprintf("%s left of %s", text.Room(name, left), text.Room(name, lack.Capacity))
		if !reason.Temporary {
			reason.Text += fmt.Sprintf(", and the same workload's pods there take %s", text.Need(name, ofSiblings))
		}
		reason.Text += resizesHolding(info, name)
	}
	if installed := amountOf(info.Node().Status.Capacity, name); lack.Requested > lack.Capacity && lack.Requested <= installed {
		reason.Text += fmt.Sprintf("; its capacity is %s, but the rest is reserved or unhealthy", text.Room(name, installed))
	}
	reason.remedies = func() []plugin.Remedy {
		return t.shrink(plugin.Shrink{Name: name, Need: lack.Requested, Room: share, Forced: lack.Requested > usable})
	}
	return reason
}

// resizesHolding names the pods that the scheduler counts at a larger size than the kubelet has yet given them.
func resizesHolding(info fwk.NodeInfo, name v1.ResourceName) string {
	var holding []string
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); resourcehelper.IsPodResizeDeferred(pod) {
			requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
			holding = append(holding, fmt.Sprintf("%s to %s", cluster.NameOf(pod), text.Asked(name, amountOf(requests, name))))
		}
	}
	if len(holding) == 0 {
		return ""
	}
	return ", counting the deferred resize of " + text.List(holding)
}

func amountOf(list v1.ResourceList, name v1.ResourceName) int64 {
	quantity := list[name]
	if name == v1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

const (
	mebibyte = 1 << 20
	// deepestCut is the least share of its need that a pod is asked to live on while it could wait instead.
	deepestCut = 0.25
)

// shrink returns the step that scales the pod's containers down to the room, if that is reasonable.
func (t *podDiagnosis) shrink(c plugin.Shrink) []plugin.Remedy {
	if !slices.Contains([]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage}, c.Name) {
		return nil
	}
	s := plugin.Remedy{Kind: LowerResources, Subject: string(c.Name), Caution: "only if the pod can do with that"}
	c.Room = tidy(c.Name, c.Room)
	share := float64(c.Room) / float64(c.Need)
	if share >= 1 || (share < deepestCut && !c.Forced) {
		return nil
	}
	s.Cost = plugin.CostSmall + (plugin.CostPolicy+plugin.CostTypo)*(1-share)

	sizes := t.scaled(c)
	if len(sizes) == 0 {
		return nil
	}
	s.EditPod = resize(sizes)
	s.Stronger = func(factor float64) []plugin.Remedy {
		smaller := c
		smaller.Room = int64(float64(c.Room) / math.Ceil(factor))
		return t.shrink(smaller)
	}
	s.Milder = func(part float64) []plugin.Remedy {
		larger := c
		larger.Room += int64(part * float64(c.Need-c.Room))
		return t.shrink(larger)
	}
	what := "request"
	if slices.ContainsFunc(slices.Collect(maps.Values(sizes)), func(size v1.ResourceRequirements) bool { return size.Limits != nil }) {
		what = "limit"
	}
	target := roundedDown(c.Name, c.Room)
	s.Summary = fmt.Sprintf("lower the pod's %s %s from %s to %s", text.Resource(c.Name), what, text.Asked(c.Name, c.Need), target.String())
	return []plugin.Remedy{s}
}

// tidy rounds an amount down to one that a person would write: two digits of millicores or mebibytes.
func tidy(name v1.ResourceName, amount int64) int64 {
	unit := int64(1)
	if name != v1.ResourceCPU {
		unit = mebibyte
	}
	for amount/unit >= 100 {
		unit *= 10
	}
	return amount / unit * unit
}

// wholePod stands for pod-level resources among the names of containers.
const wholePod = ""

func resourcesIn(spec *v1.PodSpec) map[string]*v1.ResourceRequirements {
	all := map[string]*v1.ResourceRequirements{}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		all[container.Name] = &container.Resources
	}
	if spec.Resources != nil {
		all[wholePod] = spec.Resources
	}
	return all
}

// scaled returns the new request and limit of each container that must shrink, or nothing if one would vanish.
func (t *podDiagnosis) scaled(c plugin.Shrink) map[string]v1.ResourceRequirements {
	current := resourcesIn(&t.pod.Spec)
	// Overhead and injected containers are not the author's to change.
	fixed := amountOf(t.pod.Spec.Overhead, c.Name)
	if template := workload.Template(t.owner); template != nil {
		own := resourcesIn(&template.Spec)
		for name, resources := range current {
			if own[name] == nil {
				fixed += counted(c, resources)
				delete(current, name)
			}
		}
	}
	if c.Room <= fixed {
		return nil
	}
	sizes := map[string]v1.ResourceRequirements{}
	for name, resources := range current {
		size := counted(c, resources)
		target := int64(float64(size) * float64(c.Room-fixed) / float64(c.Need-fixed))
		if i := slices.IndexFunc(t.pod.Spec.InitContainers, func(init v1.Container) bool { return init.Name == name }); i >= 0 &&
			!podutil.IsRestartableInitContainer(&t.pod.Spec.InitContainers[i]) {
			target = min(size, c.Room-fixed) // It runs alone.
		}
		if target == size {
			continue
		}
		quantity := roundedDown(c.Name, target)
		if quantity.IsZero() {
			return nil
		}
		var lowered v1.ResourceRequirements
		if amountOf(resources.Requests, c.Name) > target {
			lowered.Requests = v1.ResourceList{c.Name: quantity}
		}
		if c.Limits && amountOf(resources.Limits, c.Name) > target {
			lowered.Limits = v1.ResourceList{c.Name: quantity}
			if request := resources.Requests[c.Name]; request.Cmp(quantity) > 0 {
				lowered.Requests = lowered.Limits
			}
		}
		sizes[name] = lowered
	}
	return sizes
}

func counted(c plugin.Shrink, resources *v1.ResourceRequirements) int64 {
	if c.Limits {
		return max(amountOf(resources.Requests, c.Name), amountOf(resources.Limits, c.Name))
	}
	return amountOf(resources.Requests, c.Name)
}

func roundedDown(name v1.ResourceName, amount int64) resource.Quantity {
	if name == v1.ResourceCPU {
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	}
	return *resource.NewQuantity(amount/mebibyte*mebibyte, resource.BinarySI)
}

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
