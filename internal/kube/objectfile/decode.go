package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

var errItems = errors.New(`"items" is not a list`)

func mayBeList(kind string) bool {
	return kind == "" || strings.HasSuffix(kind, "List")
}

// item is one object on its way from JSON to a typed value.
type item struct {
	position Position
	kind     metav1.TypeMeta
	data     []byte
	source   *yaml.Node // Nil if the file is JSON.

	value Value
	notes []string
	err   error
}

// decoder decodes one file's items on all processors while the file is still being read.
type decoder struct {
	file    string
	items   []*item
	queue   chan *item
	workers sync.WaitGroup
}

func newDecoder(file string) *decoder {
	d := &decoder{file: file, queue: make(chan *item, 256)}
	for range goruntime.GOMAXPROCS(0) {
		d.workers.Go(func() {
			for it := range d.queue {
				it.err = it.decode()
				it.data, it.source = nil, nil
			}
		})
	}
	return d
}

// add gives an object its place in the order. It is not decoded until it is started.
func (d *decoder) add(line int, data []byte) *item {
	it := &item{position: Position{d.file, line}, kind: typeOf(data), data: data}
	d.items = append(d.items, it)
	return it
}

// start queues an item. One with no kind takes it from its list: a PodList holds Pods.
func (d *decoder) start(it *item, list metav1.TypeMeta) {
	if kind := strings.TrimSuffix(list.Kind, "List"); kind != "" && it.kind.Kind == "" {
		it.kind = metav1.TypeMeta{APIVersion: list.APIVersion, Kind: kind}
	}
	d.queue <- it
}

// fail records a fault that spoils one object only.
func (d *decoder) fail(err error) {
	d.items = append(d.items, &item{err: err})
}

func (d *decoder) errorAt(line int, err error) error {
	return &Error{Position{d.file, line}, err}
}

func (d *decoder) wait() []*item {
	close(d.queue)
	d.workers.Wait()
	return d.items
}

func (it *item) decode() error {
	if !bytes.HasPrefix(it.data, []byte("{")) {
		return &Error{it.position, fmt.Errorf("want a Kubernetes object, found %.60s", it.data)}
	}
	if it.kind.Kind == "" || it.kind.APIVersion == "" {
		return it.decodeUntyped()
	}
	value, err := newValue(it.kind)
	if err != nil {
		it.notes = append(it.notes, fmt.Sprintf("skipped %s %s: %v", it.kind.APIVersion, it.kind.Kind, err))
		return nil
	}
	unknown, err := kjson.UnmarshalStrict(it.data, value, kjson.DisallowUnknownFields)
	if err != nil {
		return it.blameField(err)
	}
	for _, field := range unknown {
		it.notes = append(it.notes, fmt.Sprintf("%s: ignored %v", it.kind.Kind, field))
	}
	value.GetObjectKind().SetGroupVersionKind(it.kind.GroupVersionKind())
	value.SetManagedFields(nil) // They can double an object's size, and say nothing about it.
	Default(value)
	it.value = value
	return nil
}

// decodeUntyped tells an object that lacks its type from a document that never was one, such as
// a chart's values or the lines that Helm prints before its manifests.
func (it *item) decodeUntyped() error {
	var object struct{ Metadata, Spec json.RawMessage }
	if err := json.Unmarshal(it.data, &object); err != nil {
		return &Error{it.position, err}
	}
	switch {
	case object.Metadata == nil && object.Spec == nil:
		it.notes = append(it.notes, "skipped a document that is not a Kubernetes object")
		return nil
	case it.kind.Kind == "":
		return &Error{it.position, errors.New(`the object has no "kind"`)}
	default:
		return &Error{it.position, fmt.Errorf(`the %s has no "apiVersion"`, it.kind.Kind)}
	}
}
