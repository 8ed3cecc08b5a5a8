//go:build perf

// Package perf runs Berth's plugins under Kubernetes' own scheduler_perf. That harness builds the scheduler itself,
// so this measures the plugins with kube-scheduler's search and batching, as in a build that only registers them.
package perf

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	perf "k8s.io/kubernetes/test/integration/scheduler_perf"

	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/etcdshim"
)

func TestMain(m *testing.M) {
	os.Exit(etcdshim.Run(func() int {
		if err := perf.InitTests(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return m.Run()
	}))
}

func BenchmarkPerfScheduling(b *testing.B) {
	// Left unset, the harness writes its data files among the sources.
	if dir := flag.Lookup("data-items-dir").Value; dir.String() == "" {
		if err := dir.Set(b.TempDir()); err != nil {
			b.Fatal(err)
		}
	}
	// Under -trimpath, the test API server finds its fixtures only by the variables that Bazel would set.
	modules, err := exec.Command("go", "env", "GOMODCACHE").Output()
	if err != nil {
		b.Fatal(err)
	}
	b.Setenv("TEST_SRCDIR", strings.TrimSpace(string(modules)))
	b.Setenv("TEST_WORKSPACE", ".")
	perf.RunBenchmarkPerfScheduling(b, "testdata/workloads.yaml", "berth", schedconfig.Registry())
}
