package objectfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/metrics"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"
)

// The limits of one call, over all its files. Within them kubectl-berth fits in 4 GiB.
const (
	MaxBytes   = 1 << 30
	maxObjects = 250_000
	maxMemory  = 1 << 30

	// maxObjectBytes is well over the 3 MiB that an API server accepts.
	maxObjectBytes = 8 << 20
	// maxStructs bounds what one object decodes to: the three bytes of "{}," can become a container of 400.
	maxStructs = 500_000
)

// ErrTooLarge is the cause of the error for input that is over a limit.
var ErrTooLarge = errors.New("the input is over the limit")

var (
	errManyBytes   = fmt.Errorf("%w of 1 GiB", ErrTooLarge)
	errManyObjects = fmt.Errorf("%w of 250,000 objects", ErrTooLarge)
	errMuchMemory  = fmt.Errorf("%w of 1 GiB of memory for its objects", ErrTooLarge)
	errLargeObject = fmt.Errorf("%w of 8 MiB for one object, or for a YAML list with anchors or in flow style", ErrTooLarge)
	errManyStructs = fmt.Errorf("%w of 500,000 maps in one object", ErrTooLarge)
)

// budget is what one call may still read. Once a limit is passed, all reading stops.
type budget struct {
	bytesLeft, objectsLeft atomic.Int64
	memory                 uint64
	// unmeasured is the JSON that has been decoded since memory was last measured.
	unmeasured atomic.Int64
	exceeded   atomic.Pointer[error]
}

func newBudget() *budget {
	b := &budget{memory: maxMemory}
	b.bytesLeft.Store(MaxBytes)
	b.objectsLeft.Store(maxObjects)
	return b
}

func (b *budget) err() error {
	if err := b.exceeded.Load(); err != nil {
		return *err
	}
	return nil
}

// spend accounts for one value, whose JSON has this size.
func (b *budget) spend(size int) {
	if b.objectsLeft.Add(-1) < 0 {
		b.exceeded.Store(&errManyObjects)
	}
	if b.unmeasured.Add(int64(size)) < 1<<20 {
		return
	}
	b.unmeasured.Store(0)
	if heapBytes() > b.memory {
		b.exceeded.Store(&errMuchMemory)
	}
}

// heapBytes returns what the last garbage collection found in use.
func heapBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// limitedReader fails once the budget is spent, and remembers why reading failed.
type limitedReader struct {
	in     io.Reader
	budget *budget
	err    error
}

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.in.Read(p)
	if l.budget.bytesLeft.Add(-int64(n)) < 0 {
		l.budget.exceeded.Store(&errManyBytes)
	}
	if exceeded := l.budget.err(); exceeded != nil {
		n, err = 0, exceeded
	}
	if !errors.Is(err, io.EOF) {
		l.err = err
	}
	return n, err
}

// slowNumber matches a field's value that would take resource.ParseQuantity seconds or hours, such as 1e-99999999.
var slowNumber = regexp.MustCompile(`^:\s*("\s*` + slowDigits + `\s*"|` + slowDigits + `)`)

const slowDigits = `[+-]?([\d.]*[eE]-\d{4,}|[\d.]{18,}[eE]\+?\d{4,}|[\d.]{500}[\w.+-]*)`

// mayBeSlow spares most values the regular expression: it takes an exponent, or hundreds of digits.
func mayBeSlow(value []byte) bool {
	digits := 0
	for _, c := range value {
		switch {
		case '+' <= c && c <= '9' && c != ',':
			digits++
		case digits > 0 || (c != '"' && c > ' '):
			return digits >= 500 || (digits > 0 && (c == 'e' || c == 'E'))
		}
	}
	return digits >= 500
}

// checkCost refuses an object that is too costly to decode into a value like empty.
func checkCost(data []byte, empty Value) error {
	if bytes.Count(data, []byte("{")) > maxStructs {
		return errManyStructs
	}
	// The same text is harmless in a label, so each is replaced by what only a quantity refuses.
	var probe []byte
	copied, inString, escaped := 0, false, false
	for i, c := range data {
		switch {
		case escaped:
			escaped = false
		case c == '\\':
			escaped = true
		case c == '"':
			inString = !inString
		}
		if c != ':' || inString || !mayBeSlow(data[i+1:]) {
			continue
		}
		if match := slowNumber.Find(data[i:]); match != nil {
			probe, copied = append(append(probe, data[copied:i]...), `:"?"`...), i+len(match)
		}
	}
	if probe == nil {
		return nil
	}
	err := kjson.UnmarshalCaseSensitivePreserveInts(append(probe, data[copied:]...), empty.DeepCopyObject())
	if errors.Is(err, resource.ErrFormatWrong) {
		return errors.New("a quantity has too many digits, or too large an exponent")
	}
	return nil
}
