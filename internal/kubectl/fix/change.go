// Package fix describes a change to a cluster twice over: as data for programs, and as a command to paste.
package fix

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Action is what a Change does to its object.
type Action string

// The values of Action.
const (
	Patch Action = "Patch"
	// Recreate deletes the object and creates it again with the patch applied, for fields that can't be changed.
	Recreate Action = "Recreate"
	Delete   Action = "Delete"
)

// Change is one write to one object.
type Change struct {
	Action     Action          `json:"action"`
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Namespace  string          `json:"namespace,omitempty"`
	Name       string          `json:"name"`
	PatchType  types.PatchType `json:"patchType,omitempty"`
	Patch      json.RawMessage `json:"patch,omitempty"`
	// Command makes the change, in a POSIX shell.
	Command string `json:"command"`
}

// Kubectl writes commands. It holds the flags that point kubectl at the cluster in question.
type Kubectl []string

// Command returns a command line, with each argument quoted for the shell.
func (k Kubectl) Command(args ...string) string {
	return shellescape.QuoteCommand(slices.Concat([]string{"kubectl"}, k, args))
}

// On returns the command line of a verb on one object. The verb may be one of kubectl berth's, as in "berth explain".
func (k Kubectl) On(verb string, object cluster.Object, args ...string) string {
	words := []string{verb, cluster.Ref(object)}
	if namespace := object.GetNamespace(); namespace != "" {
		words = append(words, "-n", namespace)
	}
	if verb, ours := strings.CutPrefix(verb, "berth "); ours {
		// kubectl takes no flag before a plugin's name.
		k, words[0] = append(Kubectl{"berth"}, k...), verb
	}
	return k.Command(append(words, args...)...)
}

func changeOf(action Action, object cluster.Object) Change {
	kind := cluster.KindOf(object)
	return Change{Action: action, APIVersion: kind.APIVersion, Kind: kind.Name, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Delete returns the change that deletes an object.
func (k Kubectl) Delete(object cluster.Object) Change {
	change := changeOf(Delete, object)
	change.Command = k.On("delete", object)
	return change
}

// Patch returns the change that turns one object into another, by the plainest command that does it.
func (k Kubectl) Patch(before, after cluster.Object) (Change, error) {
	change, err := diff(Patch, before, after)
	if err != nil {
		return Change{}, err
	}
	if change.Command = k.shorthand(before, after); change.Command != "" {
		return change, nil
	}
	args := []string{"-p", string(change.Patch)}
	if change.PatchType == types.MergePatchType {
		args = append([]string{"--type=merge"}, args...)
	}
	change.Command = k.On("patch", before, args...)
	return change, nil
}

// Recreate is Patch for a change that the API server refuses to make in place.
func (k Kubectl) Recreate(before, after cluster.Object) (Change, error) {
	change, err := diff(Recreate, before, after)
	change.Command = strings.Join([]string{
		k.On("get", before, "-o", "json"),
		Kubectl{}.Command("patch", "--local", "-f", "-", "-o", "json", "-p", string(change.Patch)),
		k.Command("replace", "--force", "-f", "-"),
	}, " | ")
	return change, err
}

func diff(action Action, before, after cluster.Object) (Change, error) {
	change := changeOf(action, before)
	change.PatchType = types.StrategicMergePatchType
	if _, custom := before.(*v1alpha1.DedicatedPool); custom {
		change.PatchType = types.MergePatchType // Its spec has no merged lists, so the two patches are the same.
	}
	old, err := json.Marshal(before)
	if err != nil {
		return change, err
	}
	changed, err := json.Marshal(after)
	if err != nil {
		return change, err
	}
	if change.Patch, err = strategicpatch.CreateTwoWayMergePatch(old, changed, before); err != nil {
		return change, fmt.Errorf("making a patch for %s: %w", cluster.Ref(before), err)
	}
	change.Patch = withoutOrders(change.Patch)
	return change, nil
}

// withoutOrders drops the directives that restate the order of each list: no fix reorders one.
func withoutOrders(patch json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	// What was decoded a moment ago encodes again.
	if json.Unmarshal(patch, &fields) == nil && fields != nil {
		maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "$setElementOrder/") })
		for name, value := range fields {
			fields[name] = withoutOrders(value)
		}
		patch, _ = json.Marshal(fields)
	} else if json.Unmarshal(patch, &items) == nil && items != nil {
		for i, item := range items {
			items[i] = withoutOrders(item)
		}
		patch, _ = json.Marshal(items)
	}
	return patch
}

// shorthand returns the kubectl verb made for the change, or "". A node's spec changes by one thing at a time.
func (k Kubectl) shorthand(before, after cluster.Object) string {
	only := func(edit func(cluster.Object)) bool {
		edited := before.DeepCopyObject().(cluster.Object)
		edit(edited)
		return equality.Semantic.DeepEqual(edited, after)
	}
	if only(func(o cluster.Object) { o.SetLabels(after.GetLabels()) }) {
		return k.On("label", before, assignments(before.GetLabels(), after.GetLabels())...)
	}
	if only(func(o cluster.Object) { o.SetAnnotations(after.GetAnnotations()) }) {
		return k.On("annotate", before, assignments(before.GetAnnotations(), after.GetAnnotations())...)
	}
	node, isNode := after.(*v1.Node)
	if !isNode {
		return ""
	}
	old := before.(*v1.Node).Spec
	if old.Unschedulable && !node.Spec.Unschedulable {
		return k.Command("uncordon", "node/"+node.Name)
	}
	added := slices.IndexFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return !slices.ContainsFunc(old.Taints, func(had v1.Taint) bool { return had.ToString() == taint.ToString() })
	})
	if added < 0 {
		return ""
	}
	args := []string{"taint", "node", node.Name, node.Spec.Taints[added].ToString()}
	if len(old.Taints) == len(node.Spec.Taints) {
		args = append(args, "--overwrite")
	}
	return k.Command(args...)
}

func assignments(before, after map[string]string) []string {
	var args []string
	overwrites := false
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			args, overwrites = append(args, key+"="+value), overwrites || had
		}
	}
	for key := range before {
		if _, kept := after[key]; !kept {
			args = append(args, key+"-")
		}
	}
	if slices.Sort(args); overwrites {
		args = append(args, "--overwrite")
	}
	return args
}
