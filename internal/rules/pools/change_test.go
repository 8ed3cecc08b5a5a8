package pools_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/internal/rules/pools"
	kit "berth.dev/berth/test/schedtest"
)

func TestChanges(t *testing.T) {
	const (
		here  = `nodeSelector: {matchLabels: {pool: a}}, `
		there = `nodeSelector: {matchLabels: {pool: b}}, `
		mine  = `members: [{namespaceSelector: {matchLabels: {team: me}}}], `
		open  = `outsiders: LastResort, `
	)
	setOf := func(spec string) *pools.Set {
		if spec == "" {
			return pools.NewSet()
		}
		return pools.NewSet(parse(t, "p", spec))
	}
	for _, tc := range []struct {
		name, before, after     string
		wantAdmit, wantClearWay bool
	}{
		{"another team's new pool", "", here, false, false},
		{"its own new pool", "", here + mine, true, true},
		{"a pool goes", here, "", true, false},
		{"another team's pool is edited", here, here + `placement: Required`, false, false},
		{"and gives up nodes", here, there, true, false},
		{"a pool opens", here, here + open, true, false},
		{"it may spill", here + mine + `placement: Required`, here + mine, true, false},
		{"it leaves the pool that confined it", here + mine + `placement: Required`, here + `placement: Required`, true, false},
		{"its pool adopts a taint", here + mine, here + mine + `taint: {key: gpu}`, true, true},
		{"its pool starts to reclaim", here + mine + open, here + mine + open + `lending: {}`, true, true},
	} {
		changes, pod, namespace := pools.Diff(setOf(tc.before), setOf(tc.after)), kit.Pod("p", "", "").Obj(), labels.Set{"team": "me"}
		if len(changes) != 1 {
			t.Fatalf("%s: got %d changes", tc.name, len(changes))
		}
		if admit, clearWay := changes[0].MayAdmit(pod, namespace), changes[0].MayClearWay(pod, namespace); admit != tc.wantAdmit || clearWay != tc.wantClearWay {
			t.Errorf("%s: got %v and %v, want %v and %v", tc.name, admit, clearWay, tc.wantAdmit, tc.wantClearWay)
		}
	}

	pool := parse(t, "p", here+mine+open+`lending: {borrowers: [{namespaceSelector: {matchLabels: {team: ci}}}]}`)
	if changes := pools.Diff(pools.NewSet(pool), pools.NewSet(pool)); len(changes) > 0 {
		t.Errorf("a pool differs from itself: %v", changes)
	}
	for team, want := range map[string]bool{"me": false, "ci": false, "other": true} {
		if got := pool.TreatsAlike(nil, labels.Set{"team": team}); got != want {
			t.Errorf("with the label team=%s, a namespace is treated as before: %v, want %v", team, got, want)
		}
	}
}
