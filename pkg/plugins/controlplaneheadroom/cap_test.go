package controlplaneheadroom

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

const testBurst = 800 * mi

// memoryOf gives each container's request/limit, and then the pod's and its recorded burst.
func memoryOf(pod *v1.Pod) string {
	if pod == nil {
		return "no cap"
	}
	var parts []string
	add := func(r v1.ResourceRequirements) {
		parts = append(parts, fmt.Sprintf("%s/%s", r.Requests.Memory(), r.Limits.Memory()))
	}
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		add(container.Resources)
	}
	if pod.Spec.Resources != nil {
		add(*pod.Spec.Resources)
	}
	return strings.Join(append(parts, "+"+pod.Annotations[burstAnnotation]), " ")
}

func TestCapped(t *testing.T) {
	const app = `{resources: {requests: {memory: 100Mi}}}`
	for _, tc := range []struct {
		name, spec string
		// old is a server that can't resize init containers.
		old  bool
		want string
	}{
		{name: "one container", spec: `containers: [` + app + `]`, want: "100Mi/900Mi +800Mi"},
		{name: "no memory request", spec: `containers: [{resources: {requests: {cpu: 1}}}]`, want: "0/1000Mi +800Mi"},
		{name: "two share the burst", spec: `containers: [` + app + `, {}]`, want: "100Mi/500Mi 0/400Mi +800Mi"},
		{name: "so does a sidecar", spec: `initContainers: [{restartPolicy: Always}], containers: [` + app + `]`, want: "0/400Mi 100Mi/500Mi +800Mi"},
		{name: "a limit of its own stays", spec: `containers: [{resources: {requests: {memory: 10Mi}, limits: {memory: 300Mi}}}, ` + app + `]`, want: "10Mi/300Mi 100Mi/800Mi +800Mi"},
		{name: "overhead is part of the cap", spec: `overhead: {memory: 50Mi}, containers: [` + app + `]`, want: "100Mi/900Mi +800Mi"},
		{name: "an init container has it all", spec: `initContainers: [{}], containers: [` + app + `]`, want: "0/900Mi 100Mi/900Mi +800Mi"},
		{name: "where it can be resized", spec: `initContainers: [{}], containers: [` + app + `]`, old: true, want: "0/0 100Mi/900Mi +800Mi"},
		{name: "a sidecar leaves room for a large init container",
			spec: `initContainers: [{restartPolicy: Always}, {resources: {requests: {memory: 2000Mi}}}], containers: [` + app + `]`,
			want: "0/400Mi 2000Mi/2400Mi 100Mi/2400Mi +800Mi"},
		{name: "pod-level resources", spec: `resources: {requests: {cpu: 1}}, containers: [` + app + `]`, want: "100Mi/0 100Mi/900Mi +800Mi"},
		{name: "no room", spec: `containers: [{resources: {requests: {memory: 1Mi}, limits: {memory: 2Gi}}}, {resources: {requests: {memory: 1Gi}}}]`, want: "no cap"},
	} {
		p := newPolicy(defaultArgs())
		p.capsInitContainers = !tc.old
		if got := memoryOf(p.capped(decode[v1.Pod](t, "spec: {"+tc.spec+"}"), testBurst)); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestCapChangesNoCharge(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	containers := func(n int, init bool) (list []v1.Container) {
		for range n {
			var c v1.Container
			request := int64(random.IntN(2)*random.IntN(1200)) * mi
			if request > 0 {
				setMemory(&c.Resources.Requests, memoryQuantity(request))
			}
			if request > 0 && random.IntN(3) == 0 {
				setMemory(&c.Resources.Limits, memoryQuantity(request+int64(random.IntN(1200))*mi))
			}
			if init && random.IntN(2) == 0 {
				c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			}
			list = append(list, c)
		}
		return list
	}
	p, tried := newPolicy(defaultArgs()), 0
	for range 3000 {
		p.capsInitContainers = random.IntN(2) == 0
		pod := &v1.Pod{Spec: v1.PodSpec{InitContainers: containers(random.IntN(4), true), Containers: containers(1+random.IntN(3), false)}}
		if !p.needsCap(pod) {
			continue
		}
		before, capped := p.sizeOf(pod), p.capped(pod, testBurst)
		if (capped != nil) != p.canCap(pod, before, testBurst) {
			t.Fatalf("%s: canCap disagrees with capped", memoryOf(pod))
		}
		if capped == nil {
			continue
		}
		tried++
		after, charge := p.sizeOf(capped), p.charge(before, testBurst)
		if p.needsCap(capped) || after.Requests != before.Requests || p.charge(after, testBurst) != charge || after.MemoryLimit > charge.Memory+testBurst {
			t.Fatalf("%s became %s", memoryOf(pod), memoryOf(capped))
		}
	}
	if tried < 2000 {
		t.Errorf("only %d pods could be capped", tried)
	}
}
