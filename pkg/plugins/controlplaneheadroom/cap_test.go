package controlplaneheadroom

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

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
	const app = `{name: app, resources: {requests: {memory: 100Mi}}}`
	for _, tc := range []struct{ name, spec, want string }{
		{"one container", `containers: [` + app + `]`, "100Mi/356Mi +256Mi"},
		{"a large one gets half as much again", `containers: [{resources: {requests: {memory: 1Gi}}}]`, "1Gi/1536Mi +512Mi"},
		{"no memory request", `containers: [{resources: {requests: {cpu: 1}}}]`, "0/456Mi +256Mi"},
		{"two share what is added", `containers: [` + app + `, {}]`, "100Mi/228Mi 0/128Mi +256Mi"},
		{"so does a sidecar", `initContainers: [{restartPolicy: Always}], containers: [` + app + `]`, "0/128Mi 100Mi/228Mi +256Mi"},
		{"a limit of its own stays", `containers: [{resources: {requests: {memory: 10Mi}, limits: {memory: 300Mi}}}, ` + app + `]`, "10Mi/300Mi 100Mi/256Mi +256Mi"},
		{"overhead is part of the cap", `overhead: {memory: 50Mi}, containers: [` + app + `]`, "100Mi/356Mi +256Mi"},
		{"an init container has it all", `initContainers: [{}], containers: [` + app + `]`, "0/356Mi 100Mi/356Mi +256Mi"},
		{"a sidecar leaves room for a large init container",
			`initContainers: [{name: side, restartPolicy: Always}, {resources: {requests: {memory: 2000Mi}}}], containers: [` + app + `]`,
			"0/500Mi 2000Mi/2500Mi 100Mi/2500Mi +1000Mi"},
		{"pod-level resources", `resources: {requests: {cpu: 1}}, containers: [` + app + `]`, "100Mi/0 100Mi/356Mi +256Mi"},
		{"no room", `containers: [{resources: {requests: {memory: 1Mi}, limits: {memory: 2Gi}}}, {resources: {requests: {memory: 1500Mi}}}]`, "no cap"},
	} {
		if got := memoryOf(newPolicy(defaultArgs()).capped(decode[v1.Pod](t, "spec: {"+tc.spec+"}"))); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestWhatAnOlderServerCannotCap(t *testing.T) {
	const app = `containers: [{resources: {requests: {memory: 100Mi}}}]`
	for spec, want := range map[string]string{
		app: "",
		app + `, initContainers: [{name: migrate}]`:                      "init container migrate",
		app + `, initContainers: [{restartPolicy: Always}]`:              "",
		app + `, initContainers: [{resources: {limits: {memory: 1Mi}}}]`: "",
		app + `, resources: {requests: {cpu: 1}}`:                        "pod-level resources",
	} {
		p, pod := newPolicy(defaultArgs()), decode[v1.Pod](t, "spec: {"+spec+"}")
		if got := p.guestOf(pod).whyNoCap; got != "" {
			t.Errorf("%s: the newest server can't cap it, since %s", spec, got)
		}
		p.capsInitContainers, p.capsPodLevel = false, false
		if got := p.guestOf(pod).whyNoCap; !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestNoPodOutgrowsItsCap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	containers := func(n int, init bool) (list []v1.Container) {
		for range n {
			c := v1.Container{Name: fmt.Sprint(init, len(list))}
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
		pod := &v1.Pod{Spec: v1.PodSpec{InitContainers: containers(random.IntN(4), true), Containers: containers(1+random.IntN(3), false)}}
		if limitsMemory(pod) {
			continue
		}
		before, capped := sizeOf(pod), p.capped(pod)
		if before.Requests.Memory == 0 {
			continue // It is BestEffort.
		}
		if (capped != nil) != (p.whyNoCap(pod, before) == "") {
			t.Fatalf("%s: whyNoCap disagrees with capped", memoryOf(pod))
		}
		if capped == nil {
			continue
		}
		tried++
		if after := sizeOf(capped); !limitsMemory(capped) || after.Requests != before.Requests || p.charge(after).Memory > capFor(p.charge(before).Memory) {
			t.Fatalf("%s became %s", memoryOf(pod), memoryOf(capped))
		}
		record := p.recordOf(capped)
		for container := range containersOf(pod) {
			if _, berths := record.Caps[container.Name]; berths != isUnlimited(container) || (!berths && limitOf(capped, container.Name) != limitOf(pod, container.Name)) {
				t.Fatalf("%s became %s, with the record %v", memoryOf(pod), memoryOf(capped), record)
			}
		}
	}
	if tried < 2000 {
		t.Errorf("only %d pods could be capped", tried)
	}
}
