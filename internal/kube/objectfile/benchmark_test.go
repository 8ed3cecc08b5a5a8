package objectfile

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// BenchmarkReadJSON reads what "kubectl get nodes,pods -A -o json" writes for a large cluster.
func BenchmarkReadJSON(b *testing.B) {
	const nodes, pods = 5_000, 50_000
	path := filepath.Join(b.TempDir(), "cluster.json")
	b.SetBytes(writeCluster(b, path, nodes, pods))
	for b.Loop() {
		contents, err := Read([]string{path}, nil)
		if err != nil || len(contents.Objects) != nodes+pods || len(contents.Notes) > 0 {
			b.Fatalf("read %d objects, with notes %v and error %v", len(contents.Objects), contents.Notes, err)
		}
	}
	// Sys never falls, so it bounds the peak.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys>>20), "peak-MiB")
}

func writeCluster(b *testing.B, path string, nodes, pods int) (size int64) {
	samples, err := Read([]string{"testdata/cluster.yaml"}, nil)
	if err != nil {
		b.Fatal(err)
	}
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	const indent = "    "
	out := bufio.NewWriter(file)
	before := `{"apiVersion": "v1", "items": [`
	for i := range nodes + pods {
		object := samples.Objects[min(i/nodes, 1)].Value
		object.SetName(fmt.Sprint("object-", i))
		data, err := json.MarshalIndent(object, indent+indent, indent)
		if err != nil {
			b.Fatal(err)
		}
		n, _ := fmt.Fprintf(out, "%s\n%s%s", before, indent+indent, data) // Flush reports a failure.
		size, before = size+int64(n), ","
	}
	_, _ = out.WriteString("\n], \"kind\": \"List\"}\n")
	if err := errors.Join(out.Flush(), file.Close()); err != nil {
		b.Fatal(err)
	}
	return size
}
