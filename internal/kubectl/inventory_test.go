package kubectl

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"berth.dev/berth/internal/text"
)

func TestTablesFit80Columns(t *testing.T) {
	data, err := os.ReadFile("testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const suffix = ".eu-central-1.compute.internal.example.com"
	longNames := strings.NewReplacer("master-1", "master-1"+suffix, "search-1", "search-1"+suffix).Replace(string(data))
	for _, command := range []string{"nodes", "nodes master-1" + suffix, "pools", "pools search", "rebalance", "simulate --without-node master-1" + suffix} {
		got, code := run(t, command+" -f -", longNames)
		if code != exitOK || !strings.Contains(got, "-1"+suffix) {
			t.Errorf("%s: want exit code 0 and whole names, got %d and:\n%s", command, code, got)
		}
		for line := range strings.Lines(got) {
			if text.Width(line) > 80 {
				t.Errorf("%s: this line is too wide:\n%s", command, line)
			}
		}
	}
}

func TestNotReadyNodeHasNoRoom(t *testing.T) {
	inPool := func(name, ready string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {taints: [{key: dedicated, value: a, effect: NoSchedule}]},
  status: {capacity: {cpu: "4", memory: 8Gi}, conditions: [{type: Ready, status: %q}]}}`, name, ready)
	}
	member := func(name string) string { return pod("name: "+name, "3", "tolerations: [{key: dedicated, value: a}]") }
	cluster := documents(inPool("up", "True"), inPool("down", "Unknown"), member("first"), member("second"))
	for command, want := range map[string]string{
		"nodes":                "down worker,NotReady a 0/4 0/8Gi",
		"nodes -o wide":        "down worker,NotReady a 0/4 (0 left) 0/8Gi (0 left)",
		"nodes down -o yaml":   "milliCPU: left: 0 total: 4000 used: 0 name: down notReady: true",
		"pools":                "a 1/2 0/4 0/8Gi",
		"explain first second": "does not fit now",
	} {
		if got, _ := run(t, command+" -f -", cluster); !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("%s: want %q, got:\n%s", command, want, got)
		}
	}
}
