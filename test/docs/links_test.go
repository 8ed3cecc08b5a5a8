// Package docs checks the manual as a whole. Each pasted output is checked beside the program that prints it.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// GitHub drops these from a heading to make its anchor.
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	repository := os.DirFS("../..")
	read := func(name string) string {
		text, err := fs.ReadFile(repository, name)
		if err != nil {
			t.Error(err)
		}
		return string(text)
	}
	links := 0
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages, err := fs.Glob(repository, pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range pages {
			for _, match := range link.FindAllStringSubmatch(read(page), -1) {
				links++
				target, anchor := page, match[2]
				if match[1] != "" {
					target = path.Join(path.Dir(page), match[1])
				}
				if _, err := fs.Stat(repository, target); err != nil {
					t.Errorf("%s: %v", page, err)
				} else if anchor != "" && !slices.Contains(anchors(read(target)), anchor) {
					t.Errorf("%s: %s has no heading #%s", page, target, anchor)
				}
			}
		}
	}
	if links == 0 {
		t.Error("found no link")
	}
}

func anchors(page string) []string {
	var found []string
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}
