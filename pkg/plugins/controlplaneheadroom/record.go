package controlplaneheadroom

import (
	"encoding/json"
	"iter"
	"regexp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Anyone can write these annotations, so no charge depends on them.
const (
	// burstAnnotation is how much memory Berth has added to the pod's charge.
	burstAnnotation = "berth.dev/memory-burst"
	// recordAnnotation holds a capRecord.
	recordAnnotation = "berth.dev/memory-caps"
)

// wholePod stands for pod-level resources among the names of containers.
const wholePod = "*"

// capRecord says which of a pod's limits are Berth's. It is written before each resize, so a scheduler that starts
// later can finish the work.
type capRecord struct {
	Caps map[string]capHistory `json:"caps"`
	// Runs holds how often each container had run when its cap last grew, so that one kill is answered once.
	Runs map[string]int32 `json:"runs,omitempty"`
}

// capHistory is one cap, in bytes.
type capHistory struct {
	First int64 `json:"first"`
	// Announced is the latest value that has had its event, and Next is one that has been asked for since.
	Announced int64 `json:"announced,omitempty"`
	Next      int64 `json:"next,omitempty"`
}

// resourcesOfPod yields each container's resources by its name, and then the pod's own.
func resourcesOfPod(pod *v1.Pod) iter.Seq2[string, *v1.ResourceRequirements] {
	return func(yield func(string, *v1.ResourceRequirements) bool) {
		for container := range containersOf(pod) {
			if !yield(container.Name, &container.Resources) {
				return
			}
		}
		if pod.Spec.Resources != nil {
			yield(wholePod, pod.Spec.Resources)
		}
	}
}

func resourcesNamed(pod *v1.Pod, wanted string) *v1.ResourceRequirements {
	for name, resources := range resourcesOfPod(pod) {
		if name == wanted {
			return resources
		}
	}
	return &v1.ResourceRequirements{}
}

func limitOf(pod *v1.Pod, name string) int64 { return memoryIn(resourcesNamed(pod, name).Limits) }

// recordOf returns the caps that are in force. A limit that someone else has changed is theirs from then on.
func (p *policy) recordOf(pod *v1.Pod) capRecord {
	var stored capRecord
	if text, found := pod.Annotations[recordAnnotation]; !found {
		stored.Caps = p.inferCaps(pod)
	} else if json.Unmarshal([]byte(text), &stored) != nil {
		stored = capRecord{}
	}
	record := capRecord{Caps: map[string]capHistory{}, Runs: map[string]int32{}}
	for name, resources := range resourcesOfPod(pod) {
		limit, history := memoryIn(resources.Limits), stored.Caps[name]
		if 0 < history.First && history.First <= limit && (limit == history.Announced || limit == history.Next) {
			record.Caps[name] = history
		}
		if runs, found := stored.Runs[name]; found {
			record.Runs[name] = runs
		}
	}
	return record
}

// inferCaps finds the caps of a pod that has only the burst annotation, as release 0.1 left it. Its capped containers
// all have the same share above their requests, and without their limits the pod's charge falls by the burst.
func (p *policy) inferCaps(pod *v1.Pod) map[string]capHistory {
	burst, limit := recordedBurst(pod), sizeOf(pod).MemoryLimit
	// The search is quadratic, and anyone can write the annotation.
	const maxContainers = 32
	if burst == 0 || len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > maxContainers {
		return nil
	}
	share := func(r *v1.ResourceRequirements) int64 { return memoryIn(r.Limits) - memoryIn(r.Requests) }
	// Shares were rounded to whole MiB, and the last container took what that left.
	rounding := int64(len(longRunning(pod))) * mebibyte
	for _, model := range resourcesOfPod(pod) {
		bare, caps := pod.DeepCopy(), map[string]capHistory{}
		for name, resources := range resourcesOfPod(bare) {
			given, difference := memoryIn(resources.Limits), share(resources)-share(model)
			// An init container was given the whole cap.
			if given > 0 && (max(difference, -difference) <= rounding || given == limit) {
				caps[name] = capHistory{First: given, Announced: given}
				delete(resources.Limits, v1.ResourceMemory)
			}
		}
		if len(caps) > 0 && p.charge(sizeOf(bare)).Memory+burst == limit {
			return caps
		}
	}
	return nil
}

// write stores the record in the pod.
func (r capRecord) write(pod *v1.Pod, burst int64) {
	data, _ := json.Marshal(r) // Maps of numbers always encode.
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, recordAnnotation, string(data))
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, burstAnnotation, new(memoryQuantity(max(burst, 0))).String())
}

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
