package kubectl

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func TestLargeYAMLReadsBackWhole(t *testing.T) {
	type tree struct {
		Text     string          `json:"text"`
		Children []tree          `json:"children,omitempty"`
		Named    map[string]tree `json:"named,omitempty"`
		Rows     [][]string      `json:"rows,omitempty"`
	}
	awkward := []string{"", "yes", "1e3", "a: b", "- c", "# d", " e\nf\n\n", "\ng", "h\u2028i\nj\u2029k", strings.Repeat("long line ", 30)}
	var leaves []tree
	var row []string
	for i := range yamlPiece / 16 {
		leaves, row = append(leaves, tree{Text: awkward[i%len(awkward)]}), append(row, awkward[i%len(awkward)])
	}
	want := tree{
		Text:     strings.Repeat("x", 2*yamlPiece),
		Children: []tree{{Text: "small"}, {Children: leaves}, {Text: "last\n\n"}},
		Named:    map[string]tree{"true": {Children: leaves}, "a: b": {}, strings.Repeat("k", 200): {Children: leaves}},
		Rows:     [][]string{row, {"small"}},
	}

	var out bytes.Buffer
	if err := new(YAML).Encode(&out, want); err != nil {
		t.Fatal(err)
	}
	var got tree
	if err := yaml.UnmarshalStrict(out.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
