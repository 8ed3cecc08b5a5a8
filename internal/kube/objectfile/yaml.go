package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// yamlPadding is the number of lines that the parser sees before the input's first.
	yamlPadding = 1
	// maxAliasBytes is the most that aliases may add to the input of one call.
	maxAliasBytes = 16 << 20
)

var errAliases = errors.New("YAML aliases expand to more than 16 MiB, or refer to themselves")

// yamlSplitter turns documents into JSON. sigs.k8s.io/yaml does too, but loses the lines, and limits
// the number of aliases without regard to their size.
type yamlSplitter struct {
	out        *decoder
	aliasBytes *int
	sizes      map[*yaml.Node]int // Of anchored nodes, once expanded.
}

func splitYAML(text io.Reader, out *decoder, aliasBytes *int) error {
	s := yamlSplitter{out: out, aliasBytes: aliasBytes, sizes: map[*yaml.Node]int{}}
	var seen bytes.Buffer
	in := yaml.NewDecoder(io.TeeReader(text, &seen))
	for {
		var document yaml.Node
		if err := in.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return locateYAMLError(out, err, &seen)
		}
		for _, root := range document.Content {
			if _, err := s.measure(root); err != nil {
				return err
			}
			s.object(root, metav1.TypeMeta{})
		}
	}
}

// measure returns about how many bytes n expands to, and charges its aliases to the budget.
func (s *yamlSplitter) measure(n *yaml.Node) (int, error) {
	if n.Kind == yaml.AliasNode {
		size, complete := s.sizes[n.Alias]
		if !complete || *s.aliasBytes+size > maxAliasBytes {
			return 0, s.out.errorAt(lineOf(n), errAliases)
		}
		*s.aliasBytes += size
		return size, nil
	}
	const perNode = 16
	total := perNode + len(n.Value)
	for _, child := range n.Content {
		size, err := s.measure(child)
		if err != nil {
			return 0, err
		}
		total += size
	}
	if n.Anchor != "" {
		s.sizes[n] = total
	}
	return total, nil
}

// object hands n to the decoder, or its items if it is a list.
func (s *yamlSplitter) object(n *yaml.Node, list metav1.TypeMeta) {
	n = resolve(n)
	if isNull(n) {
		return
	}
	items := n
	if kind := textOf(child(n, "kind")); child(n, "items") != nil && mayBeList(kind) {
		items, list = child(n, "items"), metav1.TypeMeta{Kind: kind, APIVersion: textOf(child(n, "apiVersion"))}
	}
	switch {
	case items.Kind == yaml.SequenceNode:
		for _, element := range items.Content {
			s.object(element, list)
		}
	case items == n:
		data, err := s.appendJSON(nil, n)
		if err != nil {
			s.out.fail(err)
			return
		}
		it := s.out.add(lineOf(n), data)
		it.source = n
		s.out.start(it, list)
	case !isNull(items):
		s.out.fail(s.out.errorAt(lineOf(items), errItems))
	}
}

func (s *yamlSplitter) appendJSON(out []byte, n *yaml.Node) (_ []byte, err error) {
	switch n = resolve(n); n.Kind {
	case yaml.SequenceNode:
		out = append(out, '[')
		for i, element := range n.Content {
			if i > 0 {
				out = append(out, ',')
			}
			if out, err = s.appendJSON(out, element); err != nil {
				return nil, err
			}
		}
		return append(out, ']'), nil
	case yaml.MappingNode:
		out = append(out, '{')
		for i, f := range fields(n) {
			if f.key.Kind != yaml.ScalarNode {
				return nil, s.out.errorAt(lineOf(f.key), errors.New("a key is not text: is this a template that is yet to be rendered?"))
			}
			if i > 0 {
				out = append(out, ',')
			}
			if out, err = s.appendJSON(append(appendString(out, f.key.Value), ':'), f.value); err != nil {
				return nil, err
			}
		}
		return append(out, '}'), nil
	default:
		if out, err = appendScalar(out, n); err != nil {
			return nil, s.out.errorAt(lineOf(n), fmt.Errorf("bad value %q: %w", n.Value, err))
		}
		return out, nil
	}
}

func appendScalar(out []byte, n *yaml.Node) ([]byte, error) {
	switch n.ShortTag() {
	case "!!null", "!!bool", "!!int", "!!float", "!!binary":
		var value any
		if err := n.Decode(&value); err != nil {
			return nil, err
		}
		data, err := json.Marshal(value)
		return append(out, data...), err
	}
	// Kubernetes reads YAML 1.1, where a bare yes, no, on or off is a boolean. So does Decode, if asked for one.
	if boolean := false; n.Style == 0 && len(n.Value) <= len("yes") && n.Decode(&boolean) == nil {
		return strconv.AppendBool(out, boolean), nil
	}
	return appendString(out, n.Value), nil
}

type field struct{ key, value *yaml.Node }

// fields returns a mapping's entries with "<<" merged in. Of two with one key the later wins, as in kubectl.
func fields(mapping *yaml.Node) []field {
	var all []field
	index := map[string]int{}
	set := func(f field) {
		if i, ok := index[f.key.Value]; ok {
			all[i] = f
		} else {
			index[f.key.Value], all = len(all), append(all, f)
		}
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		if key.Tag != "!!merge" || slices.ContainsFunc(sources, func(n *yaml.Node) bool { return resolve(n).Kind != yaml.MappingNode }) {
			set(field{key, value})
			continue
		}
		for _, source := range slices.Backward(sources) {
			for _, f := range fields(resolve(source)) {
				set(f)
			}
		}
	}
	return all
}

// child returns a mapping's value for key, or nil.
func child(n *yaml.Node, key string) *yaml.Node {
	if n.Kind == yaml.MappingNode {
		for _, f := range fields(n) {
			if f.key.Value == key {
				return f.value
			}
		}
	}
	return nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func textOf(n *yaml.Node) string {
	if n == nil {
		return ""
	}
	return n.Value
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
func lineOf(n *yaml.Node) int  { return n.Line - yamlPadding }
