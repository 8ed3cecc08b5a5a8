package text

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		`it's "plain" \ 日本語 é`: `it's "plain" \ 日本語 é`,
		"\x1b[2Jgone":          `\x1b[2Jgone`,
		"a\r\nb\tc\x7f":        `a\r\nb\tc\x7f`,
		"\u009b31m":            `\u009b31m`,
		"\x9b31m":              `\x9b31m`,
		"a\u202eb\u2028":       `a\u202eb\u2028`,
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %q, want %q", text, got, want)
		}
		if got := Safe(want); got != want {
			t.Errorf("Safe(%q) = %q, want it unchanged", want, got)
		}
	}
}

func TestWrap(t *testing.T) {
	for _, tc := range []struct {
		text    string
		columns int
		want    []string
	}{
		{"", 5, []string{""}},
		{"one two three", 7, []string{"one two", "three"}},
		{"worker-1 h", 3, []string{"worker-1", "h"}},
		{"ab", 0, []string{"ab"}},
	} {
		if diff := cmp.Diff(tc.want, Wrap(tc.text, tc.columns)); diff != "" {
			t.Errorf("Wrap(%q, %d) (-want +got):\n%s", tc.text, tc.columns, diff)
		}
	}
}

func TestTable(t *testing.T) {
	table := Table{Indent: 1, Widths: []int{0, 9}, Rows: [][]Cell{
		Row(Plain, "NAME", "WHY", "N"),
		{{{Text: "日本\x1b"}}, {{Text: "waits", Style: Red}, {Text: "no room left", Indent: 2}}, {{Text: "1"}}},
	}}
	want := " NAME       WHY         N\n" +
		" 日本\\x1b   \x1b[31mwaits\x1b[0m       1\n" +
		"              no room\n" +
		"              left\n"
	if diff := cmp.Diff(want, table.Render(Painter{Color: true})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTableFits(t *testing.T) {
	const long = "ip-10-0-123-123.compute.internal"
	for name, tc := range map[string]struct {
		row  []string
		want string
	}{
		"as it is":      {[]string{"a", "b", "c"}, "NAME   TO   WHY\na      b    c\n"},
		"narrower gaps": {[]string{"a", "b", "thirty letters of prose, just."}, "NAME  TO  WHY\na     b   thirty letters of prose, just.\n"},
		"prose wraps before a name does": {
			[]string{"worker-number1", "b", "no controller would recreate it"},
			"NAME            TO  WHY\nworker-number1  b   no controller would\n                    recreate it\n",
		},
		"a long name has its own line": {
			[]string{long, "b", "full"},
			"NAME                            TO  WHY\n" + long + "\n                                b   full\n",
		},
		"a long name stays within the margin": {
			[]string{long, long, "full"},
			"NAME              TO                WHY\n" + long + "\n        " + long + "\n                                    full\n",
		},
	} {
		table := Table{MaxWidth: 40, Rows: [][]Cell{Row(Plain, "NAME", "TO", "WHY"), Row(Plain, tc.row...)}}
		if diff := cmp.Diff(tc.want, table.Render(Painter{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestColorIsOptional(t *testing.T) {
	if got := PainterFor(&bytes.Buffer{}).Paint(Red, "x"); got != "x" {
		t.Errorf("painted %q into a buffer", got)
	}
	t.Setenv("TERM", "xterm")
	for value, want := range map[string]bool{"": true, "1": false} {
		t.Setenv("NO_COLOR", value)
		if got := colorWanted(); got != want {
			t.Errorf("NO_COLOR=%q: colour is %t, want %t", value, got, want)
		}
	}
}
