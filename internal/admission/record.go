package admission

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/rules/pools"
)

// RecordAnnotation lists the taints that Berth added to a node, as comma-separated key=value:NoSchedule. It is on
// the node so that it outlives the pool.
const RecordAnnotation = "berth.dev/added-taints"

// Added reports whether this taint of the node is one that Berth added. A kubelet can write the annotation, so it
// is ignored for a taint that no pool could have.
func Added(node *v1.Node, taint *v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoSchedule &&
		slices.Contains(strings.Split(node.Annotations[RecordAnnotation], ","), taint.ToString()) && !pools.IsReservedKey(taint.Key)
}

// Retaint returns the node with the taints that the pools ask for, and the record of them. It removes only taints
// that Berth added, and never replaces another's. If nothing is to change, it returns the node itself.
func (s Settings) Retaint(node *v1.Node, all []*Pool) *v1.Node {
	var wanted, kept []v1.Taint
	keepAll := false
	for _, pool := range all {
		switch {
		case !pool.Enforced() || s.IsControlPlane(node):
		case pool.Invalid != nil:
			// A pool that can't be read is no reason to open its nodes. Either its selector or its taint may be the invalid part.
			kept = append(kept, pool.Taint)
			keepAll = keepAll || pool.Selects(node)
		case pool.Selects(node):
			wanted, kept = append(wanted, pool.Taint), append(kept, pool.Taint)
		}
	}
	var taints []v1.Taint
	var record []string
	for _, taint := range node.Spec.Taints {
		if Added(node, &taint) {
			if !keepAll && !slices.ContainsFunc(kept, func(t v1.Taint) bool { return t.ToString() == taint.ToString() }) {
				continue
			}
			record = append(record, taint.ToString())
		}
		taints = append(taints, taint)
	}
	changed := len(taints) != len(node.Spec.Taints)
	for _, taint := range wanted {
		if !slices.ContainsFunc(taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }) {
			taints, record, changed = append(taints, taint), append(record, taint.ToString()), true
		}
	}
	recorded := strings.FieldsFunc(node.Annotations[RecordAnnotation], func(r rune) bool { return r == ',' })
	if !changed && slices.Equal(sortedSet(recorded), sortedSet(record)) {
		return node
	}
	node = node.DeepCopy()
	node.Spec.Taints = taints
	delete(node.Annotations, RecordAnnotation)
	if len(record) > 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, RecordAnnotation, strings.Join(record, ","))
	}
	return node
}
