package kubectl

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// pasted matches a kubectl berth command in a console block, and its output up to the next command or the block's end.
var pasted = regexp.MustCompile("(?m)^\\$ kubectl berth (.*)\n((?:(?:[^$`\n].*)?\n)*)")

// TestDocsShowRealOutput runs each command that a page shows with its output. -update pastes the output in.
func TestDocsShowRealOutput(t *testing.T) {
	t.Chdir("../..")
	pages, ran := []string{"README.md"}, 0
	for _, pattern := range []string{"docs/*.md", "docs/*/*.md"} {
		found, err := filepath.Glob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, found...)
	}
	for _, page := range pages {
		shown, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		actual := pasted.ReplaceAllStringFunc(string(shown), func(block string) string {
			command := pasted.FindStringSubmatch(block)[1]
			if !strings.Contains(command, " -f ") {
				t.Errorf("%s: %q needs -f and a file of the repository, so that its output can be checked", page, command)
				return block
			}
			ran++
			output, _ := run(t, command, "")
			return "$ kubectl berth " + command + "\n" + output
		})
		switch diff := cmp.Diff(string(shown), actual); {
		case diff == "":
		case *update:
			if err := os.WriteFile(page, []byte(actual), 0o600); err != nil {
				t.Fatal(err)
			}
		default:
			t.Errorf("%s is out of date: run this test with -update (-shown +actual):\n%s", page, diff)
		}
	}
	if ran == 0 {
		t.Error("found no command in the docs")
	}
}
