// Package sandboxtest starts sandboxes for tests.
package sandboxtest

import (
	"testing"

	"berth.dev/berth/internal/sandbox"
)

// Start returns a sandbox that is closed when the test ends. To see its log, set opts.Log to t.Output().
func Start(t testing.TB, opts sandbox.Options) *sandbox.Cluster {
	t.Helper()
	cluster, err := sandbox.Start(t.Context(), opts)
	if err != nil {
		t.Fatalf("starting a sandbox: %v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Errorf("closing the sandbox: %v", err)
		}
	})
	return cluster
}
