package objectfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func writeFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDirectory(t *testing.T) {
	for name, tc := range map[string]struct {
		files   map[string]string
		paths   string
		want    []string
		wantErr string
	}{
		"manifests at any depth": {
			files: map[string]string{
				"in/a.yaml": nodeYAML("a"), "in/sub/c.JSON": nodeJSON("c"), "in/README.md": "prose", "in/.git/d.yaml": nodeYAML("d"),
				"none/x.txt": "", "e.txt": nodeYAML("e"),
			},
			paths:   "in none missing e.txt",
			want:    []string{"in/a.yaml:1 *v1.Node a", "in/sub/c.JSON:1 *v1.Node c", "e.txt:1 *v1.Node e"},
			wantErr: "none: holds no .yaml, .yml or .json file\nmissing: no such file or directory",
		},
		"a support bundle": {
			files: map[string]string{
				"in/nodes.json": nodeJSON("a"), "in/pods.json": `{"kind": "PodList", "apiVersion": "v1", "items": []}`,
				"in/crds.json": `[{"metadata": {"name": "x"}, "spec": {"names": {"kind": "X"}}}]`, "in/errors.json": `["forbidden"]`,
				"in/empty.yaml": "", "in/log.json": `{"level": oops`, "in/version.yaml": "gitVersion: v1.34.0",
			},
			paths: "in",
			want:  []string{"in/nodes.json:1 *v1.Node a", "skipped 5 files with no Kubernetes object: in/crds.json, in/empty.yaml, in/errors.json and 2 more"},
		},
		"a broken manifest is not skipped": {
			files:   map[string]string{"in/a.yaml": "kind: b: c", "in/b.yaml": "apiVersion: v1\nmetadata: {}"},
			paths:   "in",
			wantErr: "in/a.yaml: bad YAML: yaml: mapping values are not allowed in this context\n" + `in/b.yaml:1: the object has no "kind"`,
		},
		"a chart": {
			files:   map[string]string{"web/Chart.yaml": "name: web", "web/templates/a.yaml": "kind: {{ .Values.kind }}"},
			paths:   "web",
			wantErr: "web: this is a Helm chart, which has to be rendered: run `helm template web`, and pass its output in a file or as -",
		},
		"a kustomization's file": {
			files:   map[string]string{"a;b/kustomization.yaml": "resources: []"},
			paths:   "a;b/kustomization.yaml",
			wantErr: "a;b/kustomization.yaml: this is a kustomization, which has to be rendered: run `kubectl kustomize 'a;b'`, and pass its output in a file or as -",
		},
		"a chart among manifests": {
			files: map[string]string{"in/a.yaml": nodeYAML("a"), "in/web/Chart.yaml": "", "in/web/templates/a.yaml": "kind: {{ .Values.kind }}"},
			paths: "in",
			want: []string{
				"in/a.yaml:1 *v1.Node a",
				"in/web: skipped, since this is a Helm chart, which has to be rendered: run `helm template in/web`, and pass its output in a file or as -",
			},
		},
		"an archive": {
			files:   map[string]string{"web.tgz": "\x1f\x8b"},
			paths:   "web.tgz",
			wantErr: "web.tgz: this is an archive: unpack it or, if it is a Helm chart, pass the output of `helm template web.tgz`",
		},
	} {
		t.Run(name, func(t *testing.T) {
			writeFiles(t, tc.files)
			contents, err := Read(strings.Fields(tc.paths), nil)
			if diff := cmp.Diff(tc.want, summary(contents)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if (err != nil || tc.wantErr != "") && fmt.Sprint(err) != tc.wantErr {
				t.Errorf("error is %v, want %s", err, tc.wantErr)
			}
		})
	}
}

func TestNotesAreSummedUp(t *testing.T) {
	files := map[string]string{}
	for i := range 75 {
		files[fmt.Sprintf("in/%02d.yaml", i)] = fmt.Sprintf("%sspec: {everywhere: 1, only%d: 1}\n---\n{apiVersion: x.io/v1, kind: K%02[2]d}", nodeYAML("a"), i)
	}
	writeFiles(t, files)
	contents, err := Read([]string{"in"}, nil)
	if err != nil || len(contents.Notes) != maxNotes+2 {
		t.Fatalf("got notes %v and error %v, want %d notes", contents.Notes, err, maxNotes+2)
	}
	got := []string{contents.Notes[0].String(), contents.Notes[maxNotes].String(), contents.Notes[maxNotes+1].String()}
	want := []string{
		`in/00.yaml:1: Node: ignored unknown field "spec.everywhere" (75 times)`,
		"in/07.yaml:1: 68 more notes from here on are not shown",
		"skipped 75 objects of unknown kind: K00, K01, K02 and 72 more",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestUnwantedKindsCannotFail(t *testing.T) {
	isNode := func(value Value) bool { _, ok := value.(*corev1.Node); return ok }
	encrypted := "{apiVersion: v1, kind: Secret, data: {key: 'ENC[AES256]'}}\n---\n"
	contents, err := ReadOnly(isNode, []string{"-"}, strings.NewReader(encrypted+nodeYAML("a")))
	if diff := cmp.Diff([]string{"stdin:3 *v1.Node a"}, summary(contents)); diff != "" || err != nil {
		t.Errorf("error is %v; (-want +got):\n%s", err, diff)
	}
}
