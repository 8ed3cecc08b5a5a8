// Package objectfile reads Kubernetes objects from YAML and JSON files, as people save them.
package objectfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/text"
)

// Position is a place in the input. Line is 0 when the whole file is meant.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Value is a pointer to an API type, such as *corev1.Pod or *v1alpha1.DedicatedPool.
type Value = kube.Object

// Object is a value with its kind set and API defaults applied. Its namespace is as written.
type Object struct {
	Value    Value
	Position Position
}

// Error is a mistake in the input.
type Error struct {
	Position Position
	Err      error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Position, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Contents is what was read, in the order of the input.
type Contents struct {
	Objects []Object
	Notes   []Note
}

// Read reads each path: a file, "-" for stdin, or a directory, whose .yaml, .yml and .json files
// are read at any depth. The error joins an *Error for each mistake, and comes with all that could
// still be read. Notes and errors quote the input: print them through text.Safe.
func Read(paths []string, stdin io.Reader) (Contents, error) {
	return ReadOnly(nil, paths, stdin)
}

// ReadOnly is Read for the types of which wanted accepts an empty value. Others are not decoded, and so can't fail.
func ReadOnly(wanted func(Value) bool, paths []string, stdin io.Reader) (Contents, error) {
	r := newReader(wanted)
	for _, name := range paths {
		if r.budget.err() != nil {
			break
		}
		if name == "-" {
			r.stream("stdin", false, stdin)
		} else if info, err := os.Stat(name); err == nil && info.IsDir() {
			r.tree(os.DirFS(name), ".", name)
		} else if advice := needsTool(name); err == nil && advice != nil {
			r.fail(name, advice)
		} else {
			r.file(name, false, func() (fs.File, error) { return os.Open(name) })
		}
	}
	return r.result()
}

// ReadFS is Read for files and directories of fsys.
func ReadFS(fsys fs.FS, paths ...string) (Contents, error) {
	r := newReader(nil)
	for _, name := range paths {
		r.tree(fsys, name, "")
	}
	return r.result()
}

// maxErrors keeps a mistake that is in every item of a long list from filling the screen.
const maxErrors = 20

type reader struct {
	wanted  func(Value) bool
	budget  *budget
	objects []Object
	notes   notes
	errs    []error
}

func newReader(wanted func(Value) bool) *reader {
	return &reader{wanted: wanted, budget: newBudget(), notes: notes{byText: map[string]int{}}}
}

// errQuotedNull stands for all the errors of a Rancher support bundle. Its empty strings are "null" too, so an object that decodes can be wrong.
var errQuotedNull = errors.New(`empty values are written as the quoted string "null", as in a Rancher support bundle. Unquote them in a copy of the files: ` +
	`find . -name '*.yaml' -exec sed -i.bak -E "s/[\"']null[\"']/null/g" {} +`)

func (r *reader) result() (Contents, error) {
	for _, err := range r.errs {
		if badTime, is := errors.AsType[*time.ParseError](err); is && badTime.Value == "null" {
			at, _ := errors.AsType[*Error](err)
			r.errs = []error{&Error{at.Position, errQuotedNull}}
			break
		}
	}
	if more := len(r.errs) - maxErrors; more > 0 {
		r.errs = append(r.errs[:maxErrors], fmt.Errorf("and %d more errors", more))
	}
	return Contents{r.objects, r.notes.summary()}, errors.Join(r.errs...)
}

// fail records err, at the file unless it has a position of its own.
func (r *reader) fail(file string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if _, ok := errors.AsType[*Error](err); !ok {
		err = &Error{Position{File: file}, err}
	}
	r.errs = append(r.errs, err)
}

func (r *reader) file(name string, inDirectory bool, open func() (fs.File, error)) {
	file, err := open()
	if err != nil {
		r.fail(name, err)
		return
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Size() > r.budget.bytesLeft.Load() {
		r.budget.exceeded.Store(&errManyBytes)
		r.fail(name, errManyBytes)
		return
	}
	r.stream(name, inDirectory, file)
}

// stream reads one file. One that the user did not name, and that only lies in a directory, may be about something else.
func (r *reader) stream(name string, inDirectory bool, in io.Reader) {
	source := &limitedReader{in: in, budget: r.budget}
	lines, decoder := newLineReader(source), newDecoder(name, r.wanted, r.budget)
	err := lines.split(decoder)
	items := decoder.wait()
	// What was read up to a failure is cut short, and only looks like bad syntax.
	if failure := cmp.Or(source.err, r.budget.err()); failure != nil {
		r.fail(name, failure)
		return
	}
	// A file that can't be parsed may be a broken manifest, unless it has none of a manifest's words.
	unparsed := err != nil || slices.ContainsFunc(items, func(it *item) bool { return it.unparsed })
	typed := slices.ContainsFunc(items, func(it *item) bool { return it.typed })
	if inDirectory && !typed && !errors.Is(err, errNotText) && (!unparsed || !lines.sawManifestWord) {
		if !decoder.sawList || len(items) > 0 {
			r.notes.otherFiles = append(r.notes.otherFiles, name)
		}
		return
	}
	if lines.sawLogs {
		r.notes.add(Position{File: name}, "a cluster-info dump has no namespaces, pools or volumes, and without -A it lacks the pods of most namespaces")
	}
	if !r.collect(name, items) && err == nil {
		r.notes.add(Position{File: name}, "holds no objects")
	}
	if err != nil {
		r.fail(name, err)
	}
}

// collect adds one file's items to the result, and reports whether they held anything.
func (r *reader) collect(file string, items []*item) (found bool) {
	for _, it := range items {
		position := Position{file, it.line}
		found = found || it.typed || len(it.notes)+len(it.errs) > 0
		r.errs = append(r.errs, it.errs...)
		for _, value := range it.values {
			r.objects = append(r.objects, Object{value, position})
		}
		for _, text := range it.notes {
			r.notes.add(position, text)
		}
		r.notes.customKinds = append(r.notes.customKinds, it.customKinds...)
	}
	return found
}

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

// maxNotes keeps the notes from burying the answer.
const maxNotes = 8

// Note tells of something that was left out or changed. Repeats are folded into the first, and a note that sums up
// several files has no position.
type Note struct {
	Position Position
	Text     string
	Count    int
}

func (n Note) String() string {
	line := n.Text
	if n.Position.File != "" {
		line = fmt.Sprintf("%s: %s", n.Position, line)
	}
	if n.Count > 1 {
		line += fmt.Sprintf(" (%d times)", n.Count)
	}
	return line
}

// notes gathers the notes of all files.
type notes struct {
	list   []Note
	byText map[string]int
	// otherFiles were found in a directory, and hold no Kubernetes object.
	otherFiles []string
	// customKinds has the kind of each custom resource that was skipped.
	customKinds []string
}

func (n *notes) add(position Position, text string) {
	if _, ok := n.byText[text]; !ok {
		n.byText[text] = len(n.list)
		n.list = append(n.list, Note{Position: position, Text: text})
	}
	n.list[n.byText[text]].Count++
}

func (n *notes) summary() []Note {
	all := slices.Clone(n.list)
	if more := len(all) - maxNotes; more > 1 {
		all = append(all[:maxNotes], Note{Position: all[maxNotes].Position, Text: fmt.Sprintf("%d more notes from here on are not shown", more)})
	}
	if len(n.customKinds) > 0 {
		all = append(all, Note{Text: fmt.Sprintf("skipped %s of unknown kind: %s",
			text.Count(len(n.customKinds), "object"), text.List(sets.List(sets.New(n.customKinds...))))})
	}
	if len(n.otherFiles) > 0 {
		all = append(all, Note{Text: fmt.Sprintf("skipped %s with no Kubernetes object: %s", text.Count(len(n.otherFiles), "file"), text.List(n.otherFiles))})
	}
	return all
}
