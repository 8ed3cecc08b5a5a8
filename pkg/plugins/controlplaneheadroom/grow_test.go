package controlplaneheadroom

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestGrowth(t *testing.T) {
	const (
		killed  = `lastState: {terminated: {reason: OOMKilled, exitCode: 137}}`
		waiting = `{name: app, restartCount: 1, state: {waiting: {}}, ` + killed + `}`
		first   = `berth.dev/memory-caps: '{"caps": {"app": {"first": 104857600, "announced": 104857600}}}'`
		doubled = `berth.dev/memory-caps: '{"caps": {"app": {"first": 104857600, "announced": 209715200}}, "runs": {"app": 2}}'`
		plenty  = 1 << 40
	)
	app := func(request, limit string) string {
		return `{name: app, resources: {requests: {memory: ` + request + `}, limits: {memory: ` + limit + `}}}`
	}
	const own = `{name: own, resources: {requests: {memory: 10Mi}, limits: {memory: 300Mi}}}`
	for _, tc := range []struct {
		name, annotations, spec, statuses string
		budget                            int64
		want                              string
	}{
		{"a kill doubles the cap", first, `containers: [` + app("1Mi", "100Mi") + `]`, waiting, plenty, "1Mi/200Mi +0"},
		{"as far as there is room", first, `containers: [` + app("1Mi", "100Mi") + `]`, waiting, 150*mi + 7, "1Mi/150Mi +0"},
		{"with none it stays", first, `containers: [` + app("1Mi", "100Mi") + `]`, waiting, 100 * mi, "no cap"},
		{"another exit does not", first, `containers: [` + app("1Mi", "100Mi") + `]`, `{name: app, lastState: {terminated: {reason: Error}}}`, plenty, "no cap"},
		{"nor a container that will not run again", first, `restartPolicy: Never, containers: [` + app("1Mi", "100Mi") + `]`, waiting, plenty, "no cap"},
		{"one kill is answered once", doubled, `containers: [` + app("1Mi", "200Mi") + `]`, waiting, plenty, "no cap"},
		{"also once the container runs again", doubled, `containers: [` + app("1Mi", "200Mi") + `]`,
			`{name: app, restartCount: 2, state: {running: {}}, ` + killed + `}`, plenty, "no cap"},
		{"the next kill doubles it again", doubled, `containers: [` + app("1Mi", "200Mi") + `]`,
			`{name: app, restartCount: 2, state: {terminated: {reason: OOMKilled, exitCode: 137}}}`, plenty, "1Mi/400Mi +0"},
		{"unless it came at the old cap", doubled, `containers: [` + app("1Mi", "200Mi") + `]`,
			`{name: app, restartCount: 2, resources: {limits: {memory: 100Mi}}, ` + killed + `}`, plenty, "no cap"},
		{"a resize that never landed is sent again",
			`berth.dev/memory-caps: '{"caps": {"app": {"first": 104857600, "announced": 104857600, "next": 209715200}}, "runs": {"app": 2}}'`,
			`containers: [` + app("1Mi", "100Mi") + `]`, waiting, plenty, "1Mi/200Mi +0"},
		{"up to four times the first", `berth.dev/memory-caps: '{"caps": {"app": {"first": 104857600, "announced": 314572800}}}'`,
			`containers: [` + app("1Mi", "300Mi") + `]`, waiting, plenty, "1Mi/400Mi +0"},
		{"a limit that someone else has changed is theirs", first, `containers: [` + app("1Mi", "120Mi") + `]`, waiting, plenty, "no cap"},
		{"a malformed record", `berth.dev/memory-caps: '{"caps": 7'`, `containers: [` + app("1Mi", "100Mi") + `]`, waiting, plenty, "no cap"},
		{"a pod-level cap", `berth.dev/memory-caps: '{"caps": {"*": {"first": 104857600, "announced": 104857600}}}'`,
			`resources: {limits: {memory: 100Mi}}, containers: [{name: app}]`, waiting, plenty, "0/0 0/200Mi +0"},

		{"a cap of release 0.1", `berth.dev/memory-burst: 819Mi`, `containers: [` + app("100Mi", "919Mi") + `]`, waiting, plenty, "100Mi/1838Mi +819Mi"},
		{"one beside a limit of the pod's own", `berth.dev/memory-burst: 800Mi`, `containers: [` + own + `, ` + app("100Mi", "800Mi") + `]`,
			waiting + `, {name: own, ` + killed + `}`, plenty, "10Mi/300Mi 100Mi/1600Mi +800Mi"},
		{"a burst that does not add up", `berth.dev/memory-burst: 1Mi`, `containers: [` + app("100Mi", "919Mi") + `]`, waiting, plenty, "no cap"},
		{"one that would take hours to parse", `berth.dev/memory-burst: "1e-2000000000"`, `containers: [` + app("100Mi", "919Mi") + `]`, waiting, plenty, "no cap"},
	} {
		pod := decode[v1.Pod](t, `{metadata: {annotations: {`+tc.annotations+`}}, spec: {`+tc.spec+`}, status: {containerStatuses: [`+tc.statuses+`]}}`)
		p := newPolicy(defaultArgs())
		record := p.recordOf(pod)
		if got := memoryOf(p.grown(pod, record, killedAtCap(pod, record), tc.budget)); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}
