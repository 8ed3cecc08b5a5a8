package objectfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// sources maps the file that marks a directory as one to be rendered to what it is, and the command that renders it.
var sources = []struct{ file, what, command string }{
	{"Chart.yaml", "a Helm chart", "helm template"},
	{"kustomization.yaml", "a kustomization", "kubectl kustomize"},
	{"kustomization.yml", "a kustomization", "kubectl kustomize"},
	{"Kustomization", "a kustomization", "kubectl kustomize"},
}

// needsTool returns the error for a file that another program has to turn into objects, or nil.
func needsTool(file string) error {
	for _, source := range sources {
		if filepath.Base(file) == source.file {
			return fmt.Errorf("this is %s, which has to be rendered: run `%s %s`, and pass its output in a file or as -",
				source.what, source.command, shellescape.Quote(filepath.Dir(file)))
		}
	}
	if slices.Contains([]string{".tgz", ".gz", ".tar", ".zip"}, strings.ToLower(filepath.Ext(file))) {
		return fmt.Errorf("this is an archive: unpack it or, if it is a Helm chart, pass the output of `helm template %s`", shellescape.Quote(file))
	}
	return nil
}

// unrendered is needsTool for a directory, which is shown to the user under another name.
func unrendered(fsys fs.FS, dir, shown string) error {
	for _, source := range sources {
		if info, err := fs.Stat(fsys, path.Join(dir, source.file)); err == nil && !info.IsDir() {
			return needsTool(filepath.Join(shown, source.file))
		}
	}
	return nil
}

func (r *reader) tree(fsys fs.FS, root, shownUnder string) {
	found := false
	// The callback records every error, and returns none.
	_ = fs.WalkDir(fsys, root, func(name string, entry fs.DirEntry, err error) error {
		shown := filepath.Join(shownUnder, name)
		switch {
		case err != nil:
			found = true
			r.fail(shown, err)
		case r.budget.err() != nil:
			found = true
			return fs.SkipAll
		case name != root && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			err := unrendered(fsys, name, shown)
			if err == nil {
				return nil
			}
			found = true
			if name == root {
				r.fail(shown, err)
			} else {
				r.notes.add(Position{File: shown}, "skipped, since "+err.Error())
			}
			return fs.SkipDir
		case isManifest(fsys, name):
			found = true
			r.file(shown, name != root, func() (fs.File, error) { return fsys.Open(name) })
		}
		return nil
	})
	if !found {
		r.fail(filepath.Join(shownUnder, root), errors.New("holds no .yaml, .yml or .json file"))
	}
}

func isManifest(fsys fs.FS, name string) bool {
	if !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))) {
		return false
	}
	// Opening a pipe would block. A broken link is left for Open to report.
	info, err := fs.Stat(fsys, name)
	return err != nil || info.Mode().IsRegular()
}
