package controlplaneheadroom

import (
	"iter"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

const (
	mebibyte = 1 << 20
	// minBurst is the least that a cap adds.
	minBurst = 256 * mebibyte

	kueueLabel = "kueue.x-k8s.io/managed"
)

// capFor returns the cap of a pod that would be charged base without one.
func capFor(base int64) int64 { return base + max(minBurst, base/2) }

// baseFor returns the largest base whose cap fits the room. It is not positive if none does.
func baseFor(room int64) int64 { return min(room-minBurst, room/3*2) }

func containersOf(pod *v1.Pod) iter.Seq2[*v1.Container, podutil.ContainerType] {
	return podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers)
}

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
	for container := range containersOf(pod) {
		if isUnlimited(container) {
			return hasPodLimit(pod)
		}
	}
	return true
}

// longRunning returns the pod's sidecars, and then its containers.
func longRunning(pod *v1.Pod) []*v1.Container {
	var running []*v1.Container
	for container, kind := range containersOf(pod) {
		if kind == podutil.Containers || podutil.IsRestartableInitContainer(container) {
			running = append(running, container)
		}
	}
	return running
}

// whyNoCap says why a pod that needs a cap can't be given one, or returns "". The answer follows "since".
func (p *policy) whyNoCap(pod *v1.Pod, s size) string {
	podLevel := resourcehelper.IsPodLevelResourcesSet(pod)
	switch {
	case pod.Labels[kueueLabel] == "true":
		return "Kueue manages it, and would delete it once it was capped"
	case pod.Spec.OS != nil && pod.Spec.OS.Name == v1.Windows:
		return "a Windows pod can't be capped"
	case podLevel && !p.capsPodLevel:
		return "a pod with pod-level resources can't be capped before Kubernetes 1.36"
	}
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers) {
		if !podLevel && !p.capsInitContainers && isUnlimited(container) && !podutil.IsRestartableInitContainer(container) {
			return "init container " + container.Name + " can't be capped before Kubernetes 1.36"
		}
	}
	// Only limits of a pod's own can be in the way, which spares most pods the work.
	if s.MemoryLimit > 0 && p.capped(pod) == nil {
		return "its other limits leave no room for a cap"
	}
	return ""
}

// capped returns a copy of the pod that is limited to its cap, with the annotations that say so. It returns nil if the
// pod's own limits and requests leave no room for one.
func (p *policy) capped(pod *v1.Pod) *v1.Pod {
	pod = kube.ClampPod(pod)
	base := p.charge(sizeOf(pod)).Memory
	total := capFor(base) - memoryIn(pod.Spec.Overhead)
	capped := pod.DeepCopy()
	if resourcehelper.IsPodLevelResourcesSet(capped) {
		// A pod's limit becomes its request unless one is stated.
		request := memoryIn(resourcehelper.PodRequests(capped, resourcehelper.PodResourcesOptions{ExcludeOverhead: true}))
		setLimit(capped.Spec.Resources, total, request)
	} else {
		shareAmongRunning(capped, total)
		limitInitContainers(capped, total)
	}
	limit := sizeOf(capped).MemoryLimit
	// No resize may change a pod's class.
	if !limitsMemory(capped) || limit > capFor(base) || qos.ComputePodQOS(capped) != qos.ComputePodQOS(pod) {
		return nil
	}
	record := capRecord{Caps: map[string]capHistory{}}
	for name, resources := range resourcesOfPod(capped) {
		if given := memoryIn(resources.Limits); given != limitOf(pod, name) {
			record.Caps[name] = capHistory{First: given, Next: given}
		}
	}
	record.write(capped, limit-base)
	return capped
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
