package admission

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/rules"
)

// DefaultNamespace is where the install manifest puts Berth.
const DefaultNamespace = "berth-system"

// The names of the flags that AddFlags adds.
const (
	ExemptNamespacesFlag   = "exempt-namespaces"
	ControlPlaneLabelsFlag = "control-plane-labels"
)

// Settings is what shapes the policies, besides the pools.
type Settings struct {
	// ExemptNamespaces hold pods that are never warned of or denied.
	ExemptNamespaces []string
	// ControlPlaneLabels are the labels, as key or key=value, that mark a node as never to be tainted.
	ControlPlaneLabels []string
}

// DefaultSettings returns the settings of a Berth that is installed in the namespace.
func DefaultSettings(namespace string) Settings {
	return Settings{
		ExemptNamespaces:   sortedSet([]string{metav1.NamespaceSystem, namespace}),
		ControlPlaneLabels: rules.DefaultControlPlane().Labels,
	}
}

// AddFlags adds a flag for each setting, with its present value as the default.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.ExemptNamespaces, ExemptNamespacesFlag, s.ExemptNamespaces,
		"Namespaces whose pods may tolerate any pool's taint and name any pool's node.")
	flags.StringSliceVar(&s.ControlPlaneLabels, ControlPlaneLabelsFlag, s.ControlPlaneLabels,
		"Labels, as key or key=value, that mark a control-plane node, which is never tainted. Keep them equal to ControlPlaneHeadroom's nodeLabels.")
}

// Validate names the flag of each setting that is wrong.
func (s Settings) Validate() error {
	labels := field.NewPath("--" + ControlPlaneLabelsFlag)
	errs := rules.Each(field.NewPath("--"+ExemptNamespacesFlag), s.ExemptNamespaces, validation.IsDNS1123Label)
	errs = append(errs, rules.Each(labels, s.ControlPlaneLabels, rules.IsLabel)...)
	if len(s.ControlPlaneLabels) == 0 {
		errs = append(errs, field.Required(labels, "with no label, control-plane nodes would be tainted"))
	}
	return errs.ToAggregate()
}

// IsControlPlane reports whether the node is one that Berth never taints.
func (s Settings) IsControlPlane(node *v1.Node) bool {
	return rules.ControlPlane{Labels: s.ControlPlaneLabels}.Has(node)
}

// isControlPlane is IsControlPlane in CEL.
func (s Settings) isControlPlane() string {
	var terms []string
	for _, entry := range sortedSet(s.ControlPlaneLabels) {
		if key, value, exact := strings.Cut(entry, "="); exact {
			terms = append(terms, hasLabel(objectLabels, key, value))
		} else {
			terms = append(terms, quote(key)+" in "+objectLabels)
		}
	}
	return strings.Join(terms, " ||\n")
}

// sortedSet makes a policy the same whatever order its input came in.
func sortedSet[T ~string](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
