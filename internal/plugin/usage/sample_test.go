package usage

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSampleMisses(t *testing.T) {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	sample := Sample{taken: noon.Add(15500 * time.Millisecond), window: 15 * time.Second}
	for _, tc := range []struct {
		name               string
		created, scheduled time.Duration
		want               bool
	}{
		{"placed before", -time.Hour, -time.Second, false},
		{"placed in the window's first second", -time.Hour, 0, true},
		{"placed in the window", -time.Hour, time.Second, true},
		{"placed after", -time.Hour, time.Minute, true},
		{"created on its node after", time.Second, -time.Hour, true},
	} {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(noon.Add(tc.created))}}
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(noon.Add(tc.scheduled))}}
		if got := (&Poller{}).Misses(sample, pod); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}
