package text

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// renamed holds names that no measure of spelling would connect.
var renamed = map[string]string{
	"node-role.kubernetes.io/master": "node-role.kubernetes.io/control-plane",
	"x86_64":                         "amd64",
	"x86-64":                         "amd64",
	"aarch64":                        "arm64",
	"default":                        v1.DefaultSchedulerName,
	"kube-scheduler":                 v1.DefaultSchedulerName,
	"berth-scheduler":                "berth",
}

// NearMiss returns the candidate that written is most likely a typo of. Names that differ in their digits, such as
// worker-1 and worker-2, are different things.
func NearMiss(written string, candidates []string) (string, bool) {
	best, least := "", -1
	for _, candidate := range candidates {
		if edits, near := distance(written, candidate); near && (least < 0 || edits < least || (edits == least && candidate < best)) {
			best, least = candidate, edits
		}
	}
	return best, least >= 0
}

func distance(written, candidate string) (int, bool) {
	a, b := strings.ToLower(written), strings.ToLower(candidate)
	switch {
	case written == candidate:
		return 0, false
	case a == b, renamed[a] == b && b != "", renamed[b] == a && a != "":
		return 0, true
	case digitsOnward(a) != digitsOnward(b):
		return 0, false
	}
	edits, length := levenshtein.ComputeDistance(a, b), min(len(path.Base(a)), len(path.Base(b)))
	return edits, (edits == 1 && length >= 3) || (edits == 2 && (length >= 8 || (length >= 4 && sorted(a) == sorted(b))))
}

// digitsOnward is the part of a name that tells us-east-1a from us-east-1b.
func digitsOnward(name string) string {
	name = path.Base(name)
	if i := strings.IndexFunc(name, unicode.IsDigit); i >= 0 {
		return name[i:]
	}
	return ""
}

func sorted(text string) string {
	return string(slices.Sorted(slices.Values([]rune(text))))
}

// NearKey is NearMiss for the keys of labels and taints, where the same name under another prefix is a typo too.
func NearKey(written string, candidates []string) (string, bool) {
	if near, found := NearMiss(written, candidates); found {
		return near, true
	}
	// Of the names for one thing, such as beta.kubernetes.io/arch and kubernetes.io/arch, the shortest is current.
	best := ""
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if candidate != written && path.Base(candidate) == path.Base(written) && (best == "" || len(candidate) < len(best)) {
			best = candidate
		}
	}
	return best, best != ""
}

// NodeLabels is the values that each label has anywhere in a cluster.
type NodeLabels map[string]sets.Set[string]

// NodeLabelsOf collects the labels of nodes.
func NodeLabelsOf(nodes []*v1.Node) NodeLabels {
	all := NodeLabels{}
	for _, node := range nodes {
		for key, value := range node.Labels {
			if all[key] == nil {
				all[key] = sets.New[string]()
			}
			all[key].Insert(value)
		}
	}
	return all
}

// Key returns the label of the node that was probably meant by one that it lacks. A label that another node has is
// no typo, unless it is one of Kubernetes' old beta labels.
func (l NodeLabels) Key(written string, node *v1.Node) (string, bool) {
	if l[written] != nil && !strings.Contains(written, "beta.kubernetes.io/") {
		return "", false
	}
	return NearKey(written, slices.Collect(maps.Keys(node.Labels)))
}

// Value reports whether actual was probably meant by a value that no node has.
func (l NodeLabels) Value(key, written, actual string) bool {
	_, near := NearMiss(written, []string{actual})
	// These are two letters apart, and both real.
	return near && !l[key].Has(written) && !sets.New("amd64", "arm64").HasAll(written, actual)
}

// NoSuch returns the error for a name that is not among the names of its kind, such as "node".
func NoSuch(kind, name string, names []string) error {
	if meant, misspelt := NearMiss(name, names); misspelt {
		return fmt.Errorf("there is no %s %q; did you mean %s?", kind, name, meant)
	}
	if len(names) == 0 {
		return fmt.Errorf("there is no %s %q, nor any other", kind, name)
	}
	return fmt.Errorf("there is no %s %q; the %[1]ss are %[3]s", kind, name, List(names))
}
