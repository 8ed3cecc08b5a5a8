package controlplaneheadroom

import (
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// burstAnnotation records by how much a cap exceeds the pod's charge.
const burstAnnotation = "berth.dev/memory-burst"

// recordedBurst returns 0 unless the annotation is well formed.
func recordedBurst(pod *v1.Pod) int64 {
	// Only the form that Berth writes is parsed, because some exponents take seconds.
	text := pod.Annotations[burstAnnotation]
	if !burstPattern.MatchString(text) {
		return 0
	}
	burst, _ := resource.ParseQuantity(text) // The pattern admits only what parses.
	return memoryIn(v1.ResourceList{v1.ResourceMemory: burst})
}

var burstPattern = regexp.MustCompile(`^[0-9]{1,18}(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$`)

func memoryIn(list v1.ResourceList) int64 { return rules.AmountOf(list).Memory }

func memoryQuantity(bytes int64) resource.Quantity {
	return *resource.NewQuantity(bytes, resource.BinarySI)
}

func isUnlimited(container *v1.Container) bool { return container.Resources.Limits.Memory().IsZero() }

func hasPodLimit(pod *v1.Pod) bool {
	return pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Memory().IsZero()
}

// limitsMemory reports whether a limit covers every container.
func limitsMemory(pod *v1.Pod) bool {
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		if isUnlimited(container) {
			return hasPodLimit(pod)
		}
	}
	return true
}

// limitsRunningMemory is limitsMemory less the init containers that run to an end.
func limitsRunningMemory(pod *v1.Pod) bool {
	return hasPodLimit(pod) || !slices.ContainsFunc(longRunning(pod), isUnlimited)
}

// longRunning returns the pod's sidecars, and then its containers.
func longRunning(pod *v1.Pod) []*v1.Container {
	var running []*v1.Container
	for container, kind := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		if kind == podutil.Containers || podutil.IsRestartableInitContainer(container) {
			running = append(running, container)
		}
	}
	return running
}

// needsCap reports whether the pod has a container with no limit that the API server lets Berth set.
func (p *policy) needsCap(pod *v1.Pod) bool {
	if p.capsInitContainers {
		return !limitsMemory(pod)
	}
	return !limitsRunningMemory(pod)
}

// capped returns a copy of the pod that is limited to its charge plus the burst, and that has the same charge.
// It returns nil if the pod's own limits and requests add up to more than that.
func (p *policy) capped(pod *v1.Pod, burst int64) *v1.Pod {
	charge := p.charge(p.sizeOf(pod), burst).Memory
	total := charge + burst - memoryIn(pod.Spec.Overhead)
	capped := kube.ClampPod(pod).DeepCopy()
	if resourcehelper.IsPodLevelResourcesSet(capped) {
		// A pod's limit becomes its request unless one is stated.
		request := memoryIn(resourcehelper.PodRequests(capped, resourcehelper.PodResourcesOptions{ExcludeOverhead: true}))
		setLimit(capped.Spec.Resources, total, request)
	} else {
		shareAmongRunning(capped, total)
		if p.capsInitContainers {
			limitInitContainers(capped, total)
		}
	}
	added := p.sizeOf(capped).MemoryLimit - charge
	if p.needsCap(capped) || added > burst {
		return nil
	}
	quantity := memoryQuantity(max(added, 0))
	metav1.SetMetaDataAnnotation(&capped.ObjectMeta, burstAnnotation, quantity.String())
	return capped
}

// canCap spares most pods the work of capped: only limits of a pod's own can be in the way.
func (p *policy) canCap(pod *v1.Pod, s size, burst int64) bool {
	return s.MemoryLimit == 0 || p.capped(pod, burst) != nil
}

// floor is the least that a container's limit can be.
func floor(container *v1.Container) int64 {
	return max(memoryIn(container.Resources.Limits), memoryIn(container.Resources.Requests))
}

// shareAmongRunning gives each sidecar and container with no limit its request and an even share of what is left.
func shareAmongRunning(pod *v1.Pod, total int64) {
	spare, unlimited := total, []*v1.Container(nil)
	for _, container := range longRunning(pod) {
		spare -= floor(container)
		if isUnlimited(container) {
			unlimited = append(unlimited, container)
		}
	}
	most := mostForSidecars(pod, total)
	for i, container := range unlimited {
		share := max(spare, 0)
		if later := int64(len(unlimited) - i - 1); later > 0 {
			share = share / (later + 1) / mebibyte * mebibyte
		}
		if limit, bounded := most[container]; bounded {
			share = min(share, limit)
		}
		spare -= share
		setLimit(&container.Resources, floor(container)+share, 0)
	}
}

// mostForSidecars bounds the shares of the sidecars that run beside an init container, so that it still fits.
func mostForSidecars(pod *v1.Pod, total int64) map[*v1.Container]int64 {
	most, started := map[*v1.Container]int64{}, []*v1.Container(nil)
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers) {
		if podutil.IsRestartableInitContainer(container) {
			total -= floor(container)
			started = append(started, container)
			continue
		}
		share := max(total-floor(container), 0) / int64(len(started)+1) / mebibyte * mebibyte
		for _, sidecar := range started {
			if known, bounded := most[sidecar]; !bounded || share < known {
				most[sidecar] = share
			}
		}
	}
	return most
}

// limitInitContainers gives each all that the sidecars before it leave, since they run one at a time.
func limitInitContainers(pod *v1.Pod, total int64) {
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers) {
		switch {
		case podutil.IsRestartableInitContainer(container):
			total -= floor(container)
		case isUnlimited(container):
			setLimit(&container.Resources, max(total, floor(container)), 0)
		}
	}
}

// setLimit states the request too where there is none, or the API server would make it equal to the limit.
func setLimit(resources *v1.ResourceRequirements, limit, request int64) {
	setMemory(&resources.Limits, memoryQuantity(limit))
	if _, stated := resources.Requests[v1.ResourceMemory]; !stated {
		setMemory(&resources.Requests, memoryQuantity(request))
	}
}

func setMemory(list *v1.ResourceList, memory resource.Quantity) {
	if *list == nil {
		*list = v1.ResourceList{}
	}
	(*list)[v1.ResourceMemory] = memory
}
