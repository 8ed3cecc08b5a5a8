package objectfile

import (
	"fmt"
	"io"
	"regexp"
	"strconv"

	yamlv2 "go.yaml.in/yaml/v2"
)

var (
	yamlError = regexp.MustCompile(`(?s)^yaml: line (\d+): (.*)`)
	// The library counts lines from 1 in its scanner's errors and from 0 in its parser's, which are these.
	yamlParserError = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<)`)
	yamlIndentError = regexp.MustCompile(`^(found a tab|did not find expected (key|'-' indicator))`)
)

// locateYAMLError gives a syntax error in text its true line.
func locateYAMLError(out *decoder, err error, text io.Reader) error {
	match := yamlError.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	// For bad indentation v3 names the line where the block began, and v2 the line at fault.
	if yamlIndentError.MatchString(match[2]) {
		if again := yamlError.FindStringSubmatch(firstV2Error(text).Error()); again != nil && again[2] == match[2] {
			match = again
		}
	}
	line, _ := strconv.Atoi(match[1])
	if yamlParserError.MatchString(match[2]) {
		line++
	}
	return out.errorAt(line-yamlPadding, fmt.Errorf("bad YAML: %s", match[2]))
}

// firstV2Error returns io.EOF if text has no other.
func firstV2Error(text io.Reader) error {
	for in := yamlv2.NewDecoder(text); ; {
		if err := in.Decode(&unread{}); err != nil {
			return err
		}
	}
}

// unread takes a document without expanding it.
type unread struct{}

func (*unread) UnmarshalYAML(func(any) error) error { return nil }
