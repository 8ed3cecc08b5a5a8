// Package objectfile reads Kubernetes objects from YAML and JSON files, as people save them.
package objectfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// MaxBytes is the most input that one call reads, over all its files.
const MaxBytes = 1 << 30

// ErrTooLarge is the cause of the error for input over MaxBytes.
var ErrTooLarge = errors.New("the input is over the limit of 1 GiB")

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
type Value interface {
	runtime.Object
	metav1.Object
}

// Object is a value with its kind set and API defaults applied. Its namespace is as written.
type Object struct {
	Value    Value
	Position Position
}

// Note tells of something that was left out. Repeats within a file are folded into the first.
type Note struct {
	Position Position
	Text     string
	Count    int
}

func (n Note) String() string {
	if n.Count > 1 {
		return fmt.Sprintf("%s: %s (%d times)", n.Position, n.Text, n.Count)
	}
	return fmt.Sprintf("%s: %s", n.Position, n.Text)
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
	r := reader{bytesLeft: MaxBytes}
	for _, name := range paths {
		if name == "-" {
			r.stream("stdin", stdin)
		} else if info, err := os.Stat(name); err == nil && info.IsDir() {
			r.tree(os.DirFS(name), ".", name)
		} else {
			r.file(name, func() (fs.File, error) { return os.Open(name) })
		}
	}
	return r.result()
}

// ReadFS is Read for files and directories of fsys.
func ReadFS(fsys fs.FS, paths ...string) (Contents, error) {
	r := reader{bytesLeft: MaxBytes}
	for _, name := range paths {
		r.tree(fsys, name, "")
	}
	return r.result()
}

// maxErrors keeps a mistake that is in every item of a long list from filling the screen.
const maxErrors = 20

type reader struct {
	contents  Contents
	errs      []error
	bytesLeft int64
}

func (r *reader) result() (Contents, error) {
	if more := len(r.errs) - maxErrors; more > 0 {
		r.errs = append(r.errs[:maxErrors], fmt.Errorf("and %d more errors", more))
	}
	return r.contents, errors.Join(r.errs...)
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

func (r *reader) tree(fsys fs.FS, root, shownUnder string) {
	found := false
	// The callback records every error, and returns none.
	_ = fs.WalkDir(fsys, root, func(name string, entry fs.DirEntry, err error) error {
		shown := filepath.Join(shownUnder, name)
		switch {
		case err != nil:
			found = true
			r.fail(shown, err)
		case name != root && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case isManifest(fsys, name):
			found = true
			r.file(shown, func() (fs.File, error) { return fsys.Open(name) })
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

func (r *reader) file(name string, open func() (fs.File, error)) {
	file, err := open()
	if err != nil {
		r.fail(name, err)
		return
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Size() > r.bytesLeft {
		r.fail(name, ErrTooLarge)
		return
	}
	r.stream(name, file)
}

func (r *reader) stream(name string, in io.Reader) {
	source := &limitedReader{in: in, left: &r.bytesLeft}
	decoder := newDecoder(name)
	err := split(source, decoder)
	items := decoder.wait()
	if source.err != nil {
		// What was read up to a failure is cut short, and only looks like bad syntax.
		r.fail(name, source.err)
		return
	}
	if !r.collect(name, items) && err == nil {
		r.contents.Notes = append(r.contents.Notes, Note{Position{File: name}, "holds no objects", 1})
	}
	if err != nil {
		r.fail(name, err)
	}
}

// collect adds one file's items to the result, and reports whether they held anything.
func (r *reader) collect(file string, items []*item) (found bool) {
	noted := map[string]int{}
	for _, it := range items {
		position := Position{file, it.line}
		found = found || len(it.values)+len(it.notes)+len(it.errs) > 0
		r.errs = append(r.errs, it.errs...)
		for _, value := range it.values {
			r.contents.Objects = append(r.contents.Objects, Object{value, position})
		}
		for _, text := range it.notes {
			if _, ok := noted[text]; !ok {
				noted[text] = len(r.contents.Notes)
				r.contents.Notes = append(r.contents.Notes, Note{Position: position, Text: text})
			}
			r.contents.Notes[noted[text]].Count++
		}
	}
	return found
}
