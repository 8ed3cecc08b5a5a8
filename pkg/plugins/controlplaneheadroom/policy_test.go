package controlplaneheadroom

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/rules"
)

const mi = 1 << 20

func decode[T v1.Pod | v1.Node](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func defaultPolicy(t *testing.T) *policy {
	p, err := newPolicy(nil, "berth", true)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestChargeByLimits(t *testing.T) {
	for _, tc := range []struct {
		name, pod string
		want      rules.Amount
	}{
		{"nothing stated", `spec: {containers: [{}]}`, rules.Amount{MilliCPU: 100, Memory: 200 * mi}},
		{"each resource stands in alone", `spec: {containers: [{resources: {requests: {cpu: 5m}}}]}`, rules.Amount{MilliCPU: 5, Memory: 200 * mi}},
		{"a memory limit counts and a CPU limit does not",
			`spec: {containers: [{resources: {requests: {cpu: 1, memory: 1Mi}, limits: {cpu: 4, memory: 64Mi}}}]}`, rules.Amount{MilliCPU: 1000, Memory: 64 * mi}},
		{"totals are compared, not containers",
			`spec: {containers: [{resources: {requests: {memory: 50Mi}}}, {resources: {requests: {memory: 10Mi}, limits: {memory: 40Mi}}}]}`, rules.Amount{MilliCPU: 100, Memory: 60 * mi}},
		{"an init container counts at its peak",
			`spec: {initContainers: [{resources: {requests: {cpu: 2, memory: 1Mi}}}], containers: [{resources: {requests: {cpu: 1, memory: 8Mi}}}]}`, rules.Amount{MilliCPU: 2000, Memory: 8 * mi}},
		{"a sidecar adds",
			`spec: {initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 2}, limits: {memory: 4Mi}}}], containers: [{resources: {requests: {cpu: 1}, limits: {memory: 8Mi}}}]}`, rules.Amount{MilliCPU: 3000, Memory: 12 * mi}},
		{"overhead adds",
			`spec: {overhead: {cpu: 250m, memory: 2Mi}, containers: [{resources: {requests: {cpu: 1}, limits: {memory: 8Mi}}}]}`, rules.Amount{MilliCPU: 1250, Memory: 10 * mi}},
		{"pod-level resources win",
			`spec: {resources: {requests: {cpu: 3}, limits: {memory: 32Mi}}, containers: [{resources: {requests: {cpu: 1, memory: 8Mi}}}]}`, rules.Amount{MilliCPU: 3000, Memory: 32 * mi}},
		{"a shrink counts once it is done",
			`{spec: {containers: [{name: a, resources: {requests: {cpu: 1}, limits: {memory: 8Mi}}}]},
 status: {containerStatuses: [{name: a, resources: {requests: {cpu: 2}, limits: {memory: 16Mi}}}]}}`, rules.Amount{MilliCPU: 2000, Memory: 16 * mi}},
		{"a static pod counts for its bare requests",
			`{metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {containers: [{resources: {requests: {memory: 1Mi}, limits: {memory: 9Mi}}}]}}`, rules.Amount{MilliCPU: 0, Memory: mi}},
		{"a huge size does not wrap round", `spec: {containers: [{resources: {requests: {cpu: 7E}, limits: {memory: 7E}}}]}`, rules.Amount{MilliCPU: 1 << 50, Memory: 1 << 50}},
		{"nor does an absurd one, which would take hours to add",
			`spec: {containers: [{resources: {limits: {memory: "1e2000000000"}}}, {resources: {limits: {memory: 0}}}]}`, rules.Amount{MilliCPU: 100, Memory: 1e15}},
	} {
		p := defaultPolicy(t)
		if got := p.charge(sizeOf(decode[v1.Pod](t, tc.pod)), true); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", tc.name, got, tc.want)
		}
	}
}

func TestLimit(t *testing.T) {
	node := decode[v1.Node](t, `status: {allocatable: {cpu: 4, memory: 1000Mi}}`)
	if got, err := defaultPolicy(t).limit(node); err != nil || got != (rules.Amount{MilliCPU: 3200, Memory: 800 * mi}) {
		t.Errorf("with no annotation: got %+v, %v", got, err)
	}
	for text, want := range map[string]rules.Amount{
		"1": {MilliCPU: 40, Memory: 10 * mi}, "100": {MilliCPU: 4000, Memory: 1000 * mi},
		"0": {}, "101": {}, "-5": {}, "": {}, "50%": {}, "50.5": {}, "half": {},
	} {
		node.Annotations = map[string]string{percentAnnotation: text}
		if got, err := defaultPolicy(t).limit(node); got != want || (err != nil) != (want == rules.Amount{}) {
			t.Errorf("with %q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestUnlimited(t *testing.T) {
	policy := defaultPolicy(t)
	for pod, wantLacks := range map[string]bool{
		`spec: {containers: [{resources: {limits: {memory: 1Mi}}}]}`:                       false,
		`spec: {containers: [{resources: {limits: {memory: 1Mi}}}, {}]}`:                   true,
		`spec: {initContainers: [{}], containers: [{resources: {limits: {memory: 1Mi}}}]}`: true,
		`spec: {containers: [{resources: {limits: {memory: 0}}}]}`:                         true,
		`spec: {resources: {limits: {memory: 1Mi}}, containers: [{}]}`:                     false,
		`{metadata: {namespace: kube-system}, spec: {containers: [{}]}}`:                   false,
	} {
		if got := policy.guestOf(decode[v1.Pod](t, pod)).unlimited; got != wantLacks {
			t.Errorf("%s: lacks a limit is %v, want %v", pod, got, wantLacks)
		}
	}
}
