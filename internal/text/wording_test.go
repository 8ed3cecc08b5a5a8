package text

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestWhatFallsShortNeverReadsAsEnough(t *testing.T) {
	for _, test := range []struct {
		name               v1.ResourceName
		amount             int64
		wantNeed, wantRoom string
	}{
		{v1.ResourceMemory, 2 << 30, "2Gi", "2Gi"},
		{v1.ResourceMemory, 2<<30 - 1, "2Gi", "1.9Gi"},
		{v1.ResourceMemory, 200<<20 + 1, "201Mi", "200Mi"},
		{v1.ResourceCPU, 2000, "2", "2"},
		{v1.ResourceCPU, 1999, "1999m", "1999m"},
		{"example.com/gpu", 2048, "2048", "2048"},
	} {
		if need, room := Need(test.name, test.amount), Room(test.name, test.amount); need != test.wantNeed || room != test.wantRoom {
			t.Errorf("%d of %s: got %s and %s, want %s and %s", test.amount, test.name, need, room, test.wantNeed, test.wantRoom)
		}
	}
}
