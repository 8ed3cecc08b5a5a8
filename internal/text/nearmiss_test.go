package text

import "testing"

func TestKey(t *testing.T) {
	for _, test := range []struct {
		written, candidate string
		want               bool
	}{
		{"beta.kubernetes.io/arch", "kubernetes.io/arch", true},
		{"failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone", true},
		{"node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane", true},
		{"disk-type", "disktype", true},
		{"SSD", "ssd", true},
		{"berht", "berth", true},
		{"x86_64", "amd64", true},
		{"ssd", "ssd", false},
		{"ssd", "hdd", false},
		{"a", "b", false},
		{"", "zone", false},
		{"worker-1", "worker-2", false},
		{"us-east-1a", "us-east-1b", false},
		{"example.com/a", "example.com/b", false},
	} {
		if _, got := NearKey(test.written, []string{test.candidate}); got != test.want {
			t.Errorf("%q as a slip for %q: got %t", test.written, test.candidate, got)
		}
	}
}

func TestOneArchitectureIsNoSlipForAnother(t *testing.T) {
	if (NodeLabels{}).Value("kubernetes.io/arch", "arm64", "amd64") {
		t.Error("arm64 was taken for a misspelling of amd64")
	}
}
