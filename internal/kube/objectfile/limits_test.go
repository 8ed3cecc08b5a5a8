package objectfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestLargeFileIsRefusedUnread(t *testing.T) {
	sparse := filepath.Join(t.TempDir(), "big.yaml")
	if err := errors.Join(os.WriteFile(sparse, nil, 0o600), os.Truncate(sparse, MaxBytes+1)); err != nil {
		t.Fatal(err)
	}
	if _, err := Read([]string{sparse}, nil); !errors.Is(err, errManyBytes) {
		t.Errorf("error is %v, want %v", err, errManyBytes)
	}
}

func TestReadingStopsAtALimit(t *testing.T) {
	const items = 100_000
	for form, text := range map[string]string{
		"YAML list": "items:\n" + strings.Repeat("- "+nodeJSON("a")+"\n", items),
		"JSON list": `{"items": [` + strings.Repeat(nodeJSON("a")+",", items),
		"documents": strings.Repeat("---\n"+nodeYAML("a"), items),
	} {
		for want, lower := range map[error]func(*budget){
			errManyBytes:   func(b *budget) { b.bytesLeft.Store(1000) },
			errManyObjects: func(b *budget) { b.objectsLeft.Store(10) },
			errMuchMemory:  func(b *budget) { b.memory = 1 << 20 },
		} {
			r, in := newReader(nil), strings.NewReader(text)
			lower(r.budget)
			r.stream("stdin", false, in)
			if _, err := r.result(); !errors.Is(err, want) || in.Len() < len(text)/2 {
				t.Errorf("%s: error is %v with %d bytes unread, want %v with most unread", form, err, in.Len(), want)
			}
		}
	}
}

// heapProbe ends an input, and measures the heap at that moment.
type heapProbe struct{ bytes uint64 }

func (p *heapProbe) Read([]byte) (int, error) {
	runtime.GC()
	p.bytes = heapBytes()
	return 0, io.EOF
}

func TestYAMLListIsNotHeldWhole(t *testing.T) {
	item := "- apiVersion: v1\n  kind: Secret\n  stringData:\n" + strings.Repeat("    key: "+strings.Repeat("x", 50)+"\n", 100)
	text := "apiVersion: v1\nitems:\n" + strings.Repeat(item, 2*maxObjectBytes/len(item)) + "kind: List\n"
	var before, atEnd heapProbe
	_, err := ReadOnly(func(Value) bool { return false }, []string{"-"}, io.MultiReader(&before, strings.NewReader(text), &atEnd))
	if held := int(atEnd.bytes) - int(before.bytes); err != nil || held > len(text)/4 {
		t.Errorf("error is %v, and %d bytes are held after reading %d", err, held, len(text))
	}
	runtime.KeepAlive(text)
}

func TestCostlyObjects(t *testing.T) {
	pod := func(label, memory string) string {
		return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"sha": "` + label + `"}}, "spec": {
			"resources": {"limits": {"memory": ` + memory + `}}, "containers": [{"resources": {"limits": {"memory": ` + memory + `}}}]}}`
	}
	const slow = `Pod "a": a quantity has too many digits`
	for name, tc := range map[string]struct{ label, memory, want, wantErr string }{
		"huge":                     {memory: `"1e10000000"`, want: "1P"},
		"huge, as a number":        {memory: `1e10000000`, want: "1P"},
		"zero":                     {memory: `"0e10000000"`, want: "0"},
		"large":                    {memory: `"1Ei"`, want: "1Ei"},
		"labels that look like it": {label: "1234567890123456789e99999999", memory: `"1Gi"`, want: "1Gi"},
		"tiny":                     {memory: `"1e-999999999"`, wantErr: slow},
		"tiny, as a number":        {memory: `1e-999999999`, wantErr: slow},
		"tiny, after a long label": {label: strings.Repeat("1", 600) + " x", memory: `"1e-999999999"`, wantErr: slow},
		"precise and huge":         {memory: `"1234567890123456789e999999999"`, wantErr: slow},
		"long":                     {memory: `"` + strings.Repeat("9", 1<<20) + `Ki"`, wantErr: slow},
		"many maps":                {memory: "[" + strings.Repeat("{},", maxStructs) + "{}]", wantErr: "500,000 maps"},
	} {
		t.Run(name, func(t *testing.T) {
			contents, err := readText(pod(tc.label, tc.memory))
			if err != nil || tc.wantErr != "" {
				if err == nil || tc.wantErr == "" || !strings.Contains(err.Error(), tc.wantErr) {
					t.Fatalf("error is %.200v, want %q", err, tc.wantErr)
				}
				return
			}
			got := contents.Objects[0].Value.(*corev1.Pod)
			if memory := got.Spec.Containers[0].Resources.Requests.Memory().String(); memory != tc.want || got.Labels["sha"] != tc.label {
				t.Errorf("memory is %s and the label %q, want %s and %q", memory, got.Labels["sha"], tc.want, tc.label)
			}
		})
	}
}
