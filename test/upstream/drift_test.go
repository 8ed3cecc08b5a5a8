// Package upstream fails when Kubernetes changes something that Berth stands in for or relies on, and names the files
// to review. After the review, record the new state with: go test ./test/upstream -update
package upstream

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/test/expect"
)

var update = flag.Bool("update", false, "record Kubernetes' present state in testdata")

// standIn is an entry of stand-ins.yaml.
type standIn struct {
	Review []string `json:"review"`
	// Upstream holds the names of functions by their file in k8s.io/kubernetes.
	Upstream map[string][]string `json:"upstream"`
}

func TestFunctions(t *testing.T) {
	data, err := os.ReadFile("stand-ins.yaml")
	expect.Must(t, err)
	var standIns []standIn
	expect.Must(t, yaml.UnmarshalStrict(data, &standIns))

	root := kubernetesDir(t)
	now, review := map[string]string{}, map[string][]string{}
	for _, entry := range standIns {
		for _, path := range entry.Review {
			if _, err := os.Stat(filepath.Join("../..", path)); err != nil {
				t.Errorf("stand-ins.yaml names %s, which is not in Berth's tree", path)
			}
		}
		for file, functions := range entry.Upstream {
			source, err := os.ReadFile(filepath.Join(root, file))
			if err != nil {
				t.Errorf("%v: find where %v went, and review %v", err, functions, entry.Review)
				continue
			}
			found := digests(t, source)
			for _, function := range functions {
				key := file + ":" + function
				if found[function] == "" {
					t.Errorf("%s is gone: find what replaces it, and review %v", key, entry.Review)
					continue
				}
				now[key], review[key] = found[function], append(review[key], entry.Review...)
			}
		}
	}
	compare(t, "functions.txt", now, func(key string) []string { return review[key] })
}

// A gate can add a path through the scheduler that Berth's rules don't cover, as GenericWorkload adds a kind of preemption.
func TestFeatureGates(t *testing.T) {
	known, now := utilfeature.DefaultMutableFeatureGate.GetAllVersioned(), map[string]string{}
	mention := regexp.MustCompile(`features\.([A-Z]\w+)`)
	root := kubernetesDir(t)
	for _, dir := range []string{"pkg/scheduler", "cmd/kube-scheduler"} {
		expect.Must(t, filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for _, match := range mention.FindAllSubmatch(source, -1) {
				if specs := known[featuregate.Feature(match[1])]; len(specs) > 0 {
					last := specs[len(specs)-1]
					now[string(match[1])] = fmt.Sprintf("default=%t since=%s", last.Default, last.Version)
				}
			}
			return err
		}))
	}
	compare(t, "feature-gates.txt", now, func(string) []string {
		return []string{"pkg/plugins", "internal/scheduler/engine", "internal/scheduler/search", "internal/simulator"}
	})
}

func TestDefaultPlugins(t *testing.T) {
	cfg, err := latest.Default()
	expect.Must(t, err)
	now, previous := map[string]string{}, "none"
	for _, plugin := range cfg.Profiles[0].Plugins.MultiPoint.Enabled {
		now[plugin.Name] = fmt.Sprintf("weight=%d after=%s", plugin.Weight, previous)
		previous = plugin.Name
	}
	compare(t, "default-plugins.txt", now, func(string) []string {
		return []string{"internal/plugin/profile.go", "internal/scheduler/search/batch.go", "internal/simulator", "internal/kubectl/explain"}
	})
}

func TestDigestsFollowCodeAndNotComments(t *testing.T) {
	digest := func(body string) string {
		return digests(t, []byte("package p\n// F is a method.\nfunc (*T) F() int {\n"+body+"\n}"))["T.F"]
	}
	original := digest("return 1")
	if original == "" || original == digest("return 2") {
		t.Error("a change of code left the digest as it was")
	}
	if original != digest("// A comment.\n\nreturn 1") {
		t.Error("a comment changed the digest")
	}
}

// digests returns a hash of each function's code, by "Function" or "Type.Method".
func digests(t *testing.T, source []byte) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	expect.Must(t, err)
	byName := map[string]string{}
	for _, decl := range file.Decls {
		function, ok := decl.(*ast.FuncDecl)
		if !ok {
			continue
		}
		name := function.Name.Name
		if function.Recv != nil {
			name = strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*") + "." + name
		}
		// With an empty FileSet the printer ignores the source's line breaks.
		var code bytes.Buffer
		expect.Must(t, printer.Fprint(&code, token.NewFileSet(), function))
		byName[name] = fmt.Sprintf("%.6x", sha256.Sum256(bytes.Join(bytes.Fields(code.Bytes()), nil)))
	}
	return byName
}

// compare reports each key whose value differs from the one recorded in the file.
func compare(t *testing.T, file string, now map[string]string, review func(key string) []string) {
	t.Helper()
	path := filepath.Join("testdata", file)
	if *update {
		var lines bytes.Buffer
		for _, key := range slices.Sorted(maps.Keys(now)) {
			fmt.Fprintln(&lines, key, now[key])
		}
		expect.Must(t, os.WriteFile(path, lines.Bytes(), 0o644))
	}
	data, err := os.ReadFile(path)
	expect.Must(t, err)
	recorded := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		recorded[key] = value
	}
	for _, key := range sets.List(sets.KeySet(now).Union(sets.KeySet(recorded))) {
		if now[key] != recorded[key] {
			t.Errorf("%s changed from %q to %q: review %v, then run: go test ./test/upstream -update", key, recorded[key], now[key], review(key))
		}
	}
}

func kubernetesDir(t *testing.T) string {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes").Output()
	expect.Must(t, err)
	return strings.TrimSpace(string(dir))
}
