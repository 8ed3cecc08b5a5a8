package objectfile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func summary(contents Contents) []string {
	var lines []string
	for _, o := range contents.Objects {
		lines = append(lines, fmt.Sprintf("%s %T %s", o.Position, o.Value, o.Value.GetName()))
	}
	for _, note := range contents.Notes {
		lines = append(lines, note.String())
	}
	return lines
}

func readText(text string) (Contents, error) {
	return Read([]string{"-"}, strings.NewReader(text))
}

func nodeYAML(name string) string {
	return "apiVersion: v1\nkind: Node\nmetadata: {name: " + name + "}\n"
}

func nodeJSON(name string) string {
	return `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "` + name + `"}}`
}

// savedForms returns text as editors and shells save it.
func savedForms(t *testing.T, text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		encoded, err := unicode.UTF16(order, bom).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	return map[string]string{
		"plain": text, "CRLF": crlf, "BOM": "\ufeff" + text,
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
	}
}

func TestLayouts(t *testing.T) {
	for name, tc := range map[string]struct {
		text string
		want []string
	}{
		"documents, some empty": {
			"# hello\n---\n---\n" + nodeYAML("a") + "--- # next\n# nothing\n---\n" + nodeYAML("b") + "...\n",
			[]string{"stdin:4 *v1.Node a", "stdin:10 *v1.Node b"},
		},
		"YAML list": {
			"apiVersion: v1\nitems:\n- " + nodeJSON("a") + "\n- apiVersion: berth.dev/v1alpha1\n  kind: DedicatedPool\n  metadata: {name: p}\nkind: List\n",
			[]string{"stdin:3 *v1.Node a", "stdin:4 *v1alpha1.DedicatedPool p"},
		},
		"JSON list": {
			"{\n  \"apiVersion\": \"v1\",\n  \"items\": [\n    " + nodeJSON("a") + ",\n\n    " + strings.ReplaceAll(nodeJSON("b"), " ", "\n") + "\n  ],\n  \"kind\": \"List\"\n}\n",
			[]string{"stdin:4 *v1.Node a", "stdin:6 *v1.Node b"},
		},
		"the API's own lists, kind first or last": {
			`{"kind":"NodeList","apiVersion":"v1","items":[{"metadata":{"name":"a"}}]}` + "\n" +
				`{"apiVersion":"v1","items":[{"metadata":{"name":"b"}}],"kind":"PodList"}` + "\n" +
				"---\nitems: [{metadata: {name: c}}]\nkind: PodList\napiVersion: v1\n",
			[]string{"stdin:1 *v1.Node a", "stdin:2 *v1.Pod b", "stdin:4 *v1.Pod c"},
		},
		"JSON stream, array and comment": {
			nodeJSON("a") + "\n# more\n[" + nodeJSON("b") + "]\n",
			[]string{"stdin:1 *v1.Node a", "stdin:3 *v1.Node b"},
		},
		"indented items, an anchor and a list in a list": {
			"items: # all\n  - " + nodeJSON("a") + "\n# b\n  - &b " + nodeJSON("b") + "\n  - {kind: List, items: [{<<: *b, metadata: {name: c}}]}\nkind: List\n",
			[]string{"stdin:2 *v1.Node a", "stdin:4 *v1.Node b", "stdin:4 *v1.Node c"},
		},
		"YAML NodeList": {
			"apiVersion: v1\nitems:\n- metadata:\n    name: a\n    finalizers:\n    - x\n-\n  metadata: {name: b}\nkind: NodeList\n",
			[]string{"stdin:3 *v1.Node a", "stdin:7 *v1.Node b"},
		},
		"YAML array, directive and a document on its marker": {
			"%YAML 1.1\n---\n- " + nodeJSON("a") + "\n--- " + nodeJSON("b"),
			[]string{"stdin:3 *v1.Node a", "stdin:4 *v1.Node b"},
		},
		"long lines": {
			"#" + strings.Repeat("x", 3*maxPiece) + "\n" + nodeYAML("a") + "#" + strings.Repeat("-", maxPiece-2) + "\n---\n" + nodeYAML("b"),
			[]string{"stdin:2 *v1.Node a", "stdin:7 *v1.Node b"},
		},
		"cluster-info dump": {
			`{"kind":"NodeList","apiVersion":"v1","items":[{"metadata":{"name":"a"}}]}` + "\n" +
				"==== START logs for container c of pod x/a ====\n---\n" + nodeJSON("logged") + "\n" + strings.Repeat("x", 2*maxPiece-150) +
				"==== END logs for container c of pod x/a ====\n" +
				"==== START logs for container c of pod x/b ====\n==== END logs for container c of pod x/b ====\n" + nodeJSON("b"),
			[]string{
				"stdin:1 *v1.Node a", "stdin:8 *v1.Node b",
				"stdin: a cluster-info dump has no namespaces, pools or volumes, and without -A it lacks the pods of most namespaces",
			},
		},
		"flow style":   {"{apiVersion: v1, kind: Node, metadata: {name: a},}\n", []string{"stdin:1 *v1.Node a"}},
		"joined files": {nodeYAML("a") + "\ufeff---\n" + nodeYAML("b"), []string{"stdin:1 *v1.Node a", "stdin:5 *v1.Node b"}},
		"helm install --dry-run": {
			"NAME: web\nHOOKS:\nMANIFEST:\n---\n# Source: web/node.yaml\n" + nodeYAML("a") + "\nNOTES:\n1. Visit: {{\n\tit\n",
			[]string{"stdin:6 *v1.Node a", "stdin:1: skipped a document that is not a Kubernetes object"},
		},
		"unknown and removed kinds": {
			strings.Repeat("{apiVersion: app/v1, kind: Deployment}\n---\n", 2) + "{apiVersion: extensions/v1beta1, kind: Deployment}\n---\n" +
				"{apiVersion: x.io/v1, kind: Widget}\n---\n{apiVersion: x.io/v1, kind: Gadget}\n",
			[]string{
				"stdin:1: skipped app/v1 Deployment: unknown kind (2 times)",
				"stdin:5: skipped extensions/v1beta1 Deployment: this apiVersion was removed in Kubernetes 1.16",
				"skipped 2 objects of unknown kind: Gadget and Widget",
			},
		},
		"misspelt field": {
			nodeYAML("a") + "spec: {taint: []}\n",
			[]string{"stdin:1 *v1.Node a", `stdin:1: Node: ignored unknown field "spec.taint"`},
		},
		"empty":      {"", []string{"stdin: holds no objects"}},
		"empty list": {`{"kind": "List", "items": null}`, []string{"stdin: holds no objects"}},
	} {
		for form, text := range savedForms(t, tc.text) {
			t.Run(name+"/"+form, func(t *testing.T) {
				contents, err := readText(text)
				if err != nil {
					t.Fatal(err)
				}
				if diff := cmp.Diff(tc.want, summary(contents)); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			})
		}
	}
}

func TestYAMLMeansWhatItDoesToKubectl(t *testing.T) {
	text := `
apiVersion: v1
kind: Pod
metadata:
  name: a
  labels: &labels {day: 2026-01-02, answer: "no", twice: one, twice: two, 7: seven, v: !!str 1.10, "<<": x}
  annotations:
    <<: [{day: first}, *labels]
    answer: 'yes'
    text: |
      <two> "lines"
      é
spec:
  hostNetwork: yes
  hostPID: Off
  nodeName:
  priority: 1_000
  volumes: [{name: v, secret: {defaultMode: 0644}}]
  containers:
  - &c {name: c, resources: {limits: {cpu: .5, memory: 1e9}}}
  - {<<: *c, name: d}
`
	want := &corev1.Pod{}
	if err := yaml.Unmarshal([]byte(text), want); err != nil {
		t.Fatal(err)
	}
	Default(want)
	contents, err := readText(text)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Value(want), contents.Objects[0].Value); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestLimitImpliesRequest(t *testing.T) {
	contents, err := readText(`{apiVersion: v1, kind: Pod, spec: {
  resources: {limits: {cpu: 2}}, containers: [{resources: {limits: {memory: 1Gi}}}]}}`)
	if err != nil {
		t.Fatal(err)
	}
	spec := contents.Objects[0].Value.(*corev1.Pod).Spec
	got := []string{spec.Containers[0].Resources.Requests.Memory().String(), spec.Resources.Requests.Cpu().String(), spec.SchedulerName}
	if diff := cmp.Diff([]string{"1Gi", "2", "default-scheduler"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBadInput(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for name, tc := range map[string]struct {
		text, want  string
		wantObjects int
	}{
		"tab":               {nodeYAML("a") + "---\nspec:\n\tx: 1\n", "stdin: bad YAML: yaml: line 6: found character that cannot start any token", 1},
		"tab after a value": {"a: 1\n\tb: 2\n", "line 2: found a tab", 0},
		"stray indent":      {nodeYAML("a") + "---\n---\nspec:\n  a: 1\n  b:\n    c: 1\n   d: 2\n", "line 9: did not find expected key", 1},
		"no colon":          {"a: 1\nb\nc: 2\n", "line 3: could not find expected ':'", 0},
		"first line":        {"a: b: c\n", "stdin: bad YAML: yaml: mapping values", 0},
		"open bracket":      {"a: 1\nb: [1, 2\n", "line 2: did not find expected ',' or ']'", 0},
		"template":          {"a: 1\nb: {{ .Values.b }}\n", "is this a template", 0},
		"prose":             {"\nhello\n---\n" + nodeYAML("a"), `stdin:2: want a Kubernetes object, found "hello"`, 1},
		"no kind":           {"apiVersion: v1\nmetadata: {}\n", `stdin:1: the object has no "kind"`, 0},
		"no apiVersion":     {"kind: Pod\nmetadata: {}\n", `stdin:1: the Pod has no "apiVersion"`, 0},
		"items in YAML":     {"kind: List\nitems: 3\n", `stdin:1: "items" is not a list`, 0},
		"items in JSON":     {"{\"kind\": \"List\",\n\"items\": 3}", `stdin:2: "items" is not a list`, 0},
		"JSON syntax":       {"{\"items\": [\n" + nodeJSON("a") + ",\n{\n\"a\": 1,\n\"b\": oops\n}]}", "stdin:5: invalid character 'o'", 1},
		"JSON lacks a ,":    {"{\"items\": [\n" + nodeJSON("a") + "\n" + nodeJSON("b") + "]}", "stdin:3: ", 1},
		"JSON cut short":    {"{\"items\": [\n" + nodeJSON("a") + ",\n{\"a", "stdin:3: the JSON ends early", 1},
		"JSON left open":    {"{\"items\": [\n" + nodeJSON("a"), "stdin:2: the JSON ends early", 1},
		"list for a map":    {nodeYAML("a") + "spec:\n- x: 1\n", `stdin:1: Node "a": json: cannot unmarshal array into Go struct field Node.spec`, 0},
		"number for text":   {"kind: Node\napiVersion: v1\nmetadata:\n  labels:\n    id: 7\n", `stdin:1: Node "": json: cannot unmarshal number into Go struct field ObjectMeta.metadata.labels`, 0},
		"quantity in YAML": {
			"kind: Pod\napiVersion: v1\nmetadata: {name: a}\nspec:\n  containers:\n  - name: c\n  - resources:\n      limits:\n        memory: 1GB\n---\n" + nodeYAML("b"),
			`stdin:1: Pod "a": quantities must match`, 1,
		},
		"quantity in JSON": {
			"\n{\"kind\": \"Node\",\n\"apiVersion\": \"v1\",\n\"status\": {\n\"capacity\": {\n\"cpu\": \"two\"}}}",
			`stdin:2: Node "": quantities`, 0,
		},
		"nested aliases":      {laughs, "excessive aliasing", 0},
		"large aliases":       {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 17) + "]", "stdin:1: YAML aliases expand", 0},
		"alias loop":          {"a: &a [*a]", "contains itself", 0},
		"UTF-16 with no mark": {"a\x00:\x00", "stdin: this is not UTF-8", 0},
		"error in an item":    {"items:\n- " + nodeJSON("a") + "\n- a: 1\n  b: c: d\n", "stdin: bad YAML: yaml: line 4", 1},
		"large YAML object":   {"a: " + strings.Repeat("x", maxObjectBytes), "stdin:1: the input is over the limit of 8 MiB", 0},
		"large JSON object":   {`{"a": "` + strings.Repeat("x", maxObjectBytes), "stdin:1: the input is over the limit of 8 MiB", 0},
		"many errors":         {strings.Repeat("x\n---\n", 25), "\nand 5 more errors", 0},
	} {
		t.Run(name, func(t *testing.T) {
			contents, err := readText(tc.text)
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("error is %v, want it to contain %q", err, tc.want)
			}
			if len(contents.Objects) != tc.wantObjects {
				t.Errorf("read %v, want %d objects", summary(contents), tc.wantObjects)
			}
		})
	}
}

func TestFailedReadIsNotTheEnd(t *testing.T) {
	broken := errors.New("disk on fire")
	_, err := Read([]string{"-"}, io.MultiReader(strings.NewReader(nodeYAML("a")), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) {
		t.Errorf("error is %v, want %v", err, broken)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(nodeYAML("a") + "spec: &s {taints: [{key: 1}]}\nstatus: {<<: *s}\n")
	f.Add(`{"kind":"NodeList","apiVersion":"v1","items":[{"spec":{"taints":[7]}},null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		contents, err := readText(text)
		if err == nil && len(contents.Objects)+len(contents.Notes) == 0 {
			t.Error("no object, note or error")
		}
	})
}
