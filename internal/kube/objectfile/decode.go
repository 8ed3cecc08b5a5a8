package objectfile

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"berth.dev/berth/internal/kube"
)

var (
	errItems = errors.New(`"items" is not a list`)

	listIndex = regexp.MustCompile(`\[\d+\]`)
)

func mayBeList(kind string) bool {
	return kind == "" || strings.HasSuffix(kind, "List")
}

// item is a piece of a file, most often one object, on its way to typed values.
type item struct {
	line           int
	data           []byte
	isYAML, inList bool

	values      []Value
	notes       []string
	errs        []error
	customKinds []string
	// typed is set if it held anything with a kind or an apiVersion, and unparsed if it is not YAML at all.
	typed, unparsed bool
	// untyped holds the objects that take their kind from the list, whose own kind may come after them.
	untyped [][]byte
}

// decoder decodes one file's items on all processors while the file is still being read.
type decoder struct {
	file    string
	wanted  func(Value) bool
	budget  *budget
	items   []*item
	workers errgroup.Group
	// parsing bounds the text that is parsed at once, however many processors there are.
	parsing *semaphore.Weighted
	// started counts the items that workers have been given, and waiting is the size of the rest.
	started, waiting int
	// listStart is the index of the first item after the last list.
	listStart int
	sawList   bool
}

func newDecoder(file string, wanted func(Value) bool, budget *budget) *decoder {
	d := &decoder{file: file, wanted: wanted, budget: budget, parsing: semaphore.NewWeighted(maxObjectBytes)}
	d.workers.SetLimit(2 * runtime.GOMAXPROCS(0))
	return d
}

// batchBytes is the least that one goroutine decodes. Growing a stack for each small object costs a tenth of the work.
const batchBytes = 64 << 10

func (d *decoder) add(it *item) {
	d.items = append(d.items, it)
	if d.waiting += len(it.data); d.waiting >= batchBytes {
		d.start()
	}
}

// start gives the waiting items to a worker.
func (d *decoder) start() {
	batch, weight := d.items[d.started:], int64(min(d.waiting, maxObjectBytes))
	d.started, d.waiting = len(d.items), 0
	_ = d.parsing.Acquire(context.Background(), weight) // Only a context that ends can fail it.
	d.workers.Go(func() error {
		defer d.parsing.Release(weight)
		for _, it := range batch {
			d.parse(it)
		}
		return nil
	})
}

func (d *decoder) parse(it *item) {
	data, err := it.data, error(nil)
	it.data = nil
	if it.isYAML {
		data, err = toJSON(Position{d.file, it.line}, data)
	}
	if err != nil {
		it.errs, it.unparsed = append(it.errs, err), true
		d.budget.spend(0)
		return
	}
	d.decode(it, data, metav1.TypeMeta{})
}

// endList takes what a list holds beside its items, and decodes those that waited for it: a PodList holds Pods.
func (d *decoder) endList(header []byte) {
	list := typeOf(header)
	d.sawList = true
	for _, it := range d.wait()[d.listStart:] {
		it.inList = false
		if len(it.untyped) == 0 {
			continue
		}
		d.workers.Go(func() error {
			for _, data := range it.untyped {
				d.budget.objectsLeft.Add(1) // It is about to be counted again.
				d.decode(it, data, list)
			}
			it.untyped = nil
			return nil
		})
	}
	d.listStart = len(d.wait())
}

func (d *decoder) wait() []*item {
	d.start()
	_ = d.workers.Wait() // Each item keeps its own errors.
	return d.items
}

func (d *decoder) errorAt(line int, err error) error {
	return &Error{Position{d.file, line}, err}
}

// decode adds to the item what a JSON value holds: an object, or the objects of an array or a list.
func (d *decoder) decode(it *item, data []byte, list metav1.TypeMeta) {
	d.budget.spend(len(data))
	if d.budget.err() != nil {
		return
	}
	var err error
	switch kind := typeOf(data); {
	case string(data) == "null":
	case data[0] == '[':
		var elements []json.RawMessage
		err = json.Unmarshal(data, &elements)
		for _, element := range elements {
			d.decode(it, element, list)
		}
	case data[0] != '{':
		err = fmt.Errorf("want a Kubernetes object, found %.60s", data)
	case kind.Kind == "" && it.inList:
		it.untyped = append(it.untyped, data)
	case kind.Kind == "" && strings.TrimSuffix(list.Kind, "List") != "":
		err = d.decodeObject(it, data, metav1.TypeMeta{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List")})
	case mayBeList(kind.Kind) || kind.APIVersion == "":
		err = d.decodeOther(it, data, kind)
	default:
		err = d.decodeObject(it, data, kind)
	}
	if err != nil {
		it.errs = append(it.errs, d.errorAt(it.line, err))
	}
}

// decodeOther tells a list from an object that lacks its type, and from a document that never was an object, such as a
// chart's values or the lines that Helm prints before its manifests.
func (d *decoder) decodeOther(it *item, data []byte, kind metav1.TypeMeta) error {
	var fields struct{ Items, Metadata, Spec json.RawMessage }
	switch err := json.Unmarshal(data, &fields); {
	case err != nil:
		return err
	case fields.Items != nil && mayBeList(kind.Kind):
		if fields.Items[0] != '[' && string(fields.Items) != "null" {
			return errItems
		}
		it.inList = false
		d.decode(it, fields.Items, kind)
	case kind.Kind != "" && kind.APIVersion != "":
		return d.decodeObject(it, data, kind)
	case fields.Metadata == nil && fields.Spec == nil:
		it.notes = append(it.notes, "skipped a document that is not a Kubernetes object")
	case kind.Kind == "":
		it.typed = it.typed || kind.APIVersion != ""
		return errors.New(`the object has no "kind"`)
	default:
		it.typed = true
		return fmt.Errorf(`the %s has no "apiVersion"`, kind.Kind)
	}
	return nil
}

func (d *decoder) decodeObject(it *item, data []byte, kind metav1.TypeMeta) error {
	it.typed = true
	if kind.APIVersion == "metrics.k8s.io/v1" {
		kind.APIVersion += "beta1" // The two have the same fields.
	}
	value, err := newValue(kind)
	switch {
	case err != nil && isCustom(kind):
		it.customKinds = append(it.customKinds, kind.Kind)
		return nil
	case err != nil:
		it.notes = append(it.notes, fmt.Sprintf("skipped %s %s: %v", kind.APIVersion, kind.Kind, err))
		return nil
	case d.wanted != nil && !d.wanted(value):
		return nil
	}
	var unknown []error
	err = checkCost(data, value)
	if err == nil {
		unknown, err = kjson.UnmarshalStrict(data, value, kjson.DisallowUnknownFields)
	}
	if err != nil {
		var named struct{ Metadata struct{ Name string } }
		_ = json.Unmarshal(data, &named) // The name may be what is wrong.
		return fmt.Errorf("%s %q: %w", kind.Kind, named.Metadata.Name, err)
	}
	for _, field := range unknown {
		it.notes = append(it.notes, fmt.Sprintf("%s: ignored %s", kind.Kind, listIndex.ReplaceAllString(field.Error(), "[]")))
	}
	value.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
	kube.TrimManagedFields(value)
	if kube.ClampQuantities(value) {
		it.notes = append(it.notes, kube.ClampedNote)
	}
	Default(value)
	it.values = append(it.values, value)
	return nil
}

// typeOf reads an object only as far as its apiVersion and kind, which tend to come first.
func typeOf(object []byte) metav1.TypeMeta {
	var kind metav1.TypeMeta
	in := json.NewDecoder(bytes.NewReader(object))
	if token, _ := in.Token(); token != json.Delim('{') {
		return kind
	}
	for err := error(nil); err == nil && (kind.Kind == "" || kind.APIVersion == "") && in.More(); {
		switch key, _ := in.Token(); key {
		case "kind":
			err = in.Decode(&kind.Kind)
		case "apiVersion":
			err = in.Decode(&kind.APIVersion)
		default:
			err = in.Decode(&json.RawMessage{})
		}
	}
	return kind
}
