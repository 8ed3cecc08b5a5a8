// Package fix describes a change to a cluster twice over: as data for programs, and as a command to paste.
package fix

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"gomodules.xyz/jsonpatch/v2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	pluginutil "sigs.k8s.io/scheduler-plugins/pkg/util"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Action is what a Change does to its object.
type Action string

// The values of Action.
const (
	Patch Action = "Patch"
	// Recreate removes the object and creates it again with the patch applied, for fields that can't be changed.
	Recreate Action = "Recreate"
	// Evict removes a pod through the Eviction API, which keeps to disruption budgets.
	Evict Action = "Evict"
	// Delete is only for a claim that has no volume, and that its StatefulSet makes again.
	Delete Action = "Delete"
	// MakeRoom moves other pods, for the sake of the object's Pending ones.
	MakeRoom Action = "MakeRoom"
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

// Berth returns a command line of kubectl berth. kubectl takes no flag before a plugin's name.
func (k Kubectl) Berth(args ...string) string {
	return append(Kubectl{"berth"}, k...).Command(args...)
}

// On returns the command line of a verb on one object. The verb may be one of kubectl berth's, as in "berth explain".
func (k Kubectl) On(verb string, object cluster.Object, args ...string) string {
	words := []string{verb, cluster.Ref(object)}
	if namespace := object.GetNamespace(); namespace != "" {
		words = append(words, "-n", namespace)
	}
	if verb, ours := strings.CutPrefix(verb, "berth "); ours {
		words[0] = verb
		return k.Berth(append(words, args...)...)
	}
	return k.Command(append(words, args...)...)
}

func changeOf(action Action, object cluster.Object) Change {
	kind := cluster.KindOf(object)
	return Change{Action: action, APIVersion: kind.APIVersion, Kind: kind.Name, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// MakeRoom returns the change that makes room for a pod, or for a workload's pods.
func (k Kubectl) MakeRoom(object cluster.Object, flags ...string) Change {
	change := changeOf(MakeRoom, object)
	change.Command = k.Berth(append([]string{"rebalance", "--for", cluster.NameOf(object).String(), "--apply"}, flags...)...)
	return change
}

// Delete returns the change that deletes an object.
func (k Kubectl) Delete(object cluster.Object) Change {
	change := changeOf(Delete, object)
	change.Command = k.On("delete", object)
	return change
}

// Evict returns the change that evicts a pod. kubectl has no verb for that.
func (k Kubectl) Evict(pod *v1.Pod) Change {
	change := changeOf(Evict, pod)
	name, _ := json.Marshal(pod.Name) // A string always encodes.
	body := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%s}}`, name)
	path := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/eviction", url.PathEscape(pod.Namespace), url.PathEscape(pod.Name))
	change.Command = shellescape.QuoteCommand([]string{"echo", body}) + " | " + k.Command("create", "--raw", path, "-f", "-")
	return change
}

// Patch returns the change that turns one object into another, by the plainest command that does it. It fails if the
// API server would refuse the change.
func (k Kubectl) Patch(before, after cluster.Object) (Change, error) {
	if err := admit.Update(before, after); err != nil {
		return Change{}, fmt.Errorf("the API server would refuse the change to %s: %w", cluster.Ref(before), err)
	}
	change, err := diff(Patch, before, after)
	if err != nil {
		return Change{}, err
	}
	if change.Command = k.shorthand(before, after); change.Command == "" {
		change.Command = k.On("patch", before, change.patchArgs()...)
	}
	return change, nil
}

// Recreate is Patch for a change that the API server refuses to make in place. Its command saves the new object to a file
// and has the server check it, under another name, before it removes the old one.
func (k Kubectl) Recreate(before, after cluster.Object) (Change, error) {
	if err := admit.Replace(before, after); err != nil {
		return Change{}, fmt.Errorf("the API server would refuse the new %s: %w", cluster.Ref(before), err)
	}
	change, err := diff(Recreate, before, after)
	if err != nil {
		return Change{}, err
	}
	file := SavedAs(before)
	patchLocally := func(from string, args ...string) string {
		return Kubectl{}.Command(append([]string{"patch", "--local", "-f", from, "-o", "json"}, args...)...)
	}
	remove := k.On("delete", before)
	switch object := before.(type) {
	case *v1.Pod:
		remove = k.Evict(object).Command + " && " + k.On("wait", before, "--for=delete", "--timeout=10m")
	case *appsv1.StatefulSet:
		remove = k.On("delete", before, "--cascade=orphan")
	}
	change.Command = strings.Join([]string{
		k.On("get", before, "-o", "json") + " | " + patchLocally("-", change.patchArgs()...) + " > " + shellescape.Quote(file),
		patchLocally(file, "-p", `{"metadata":{"name":"berth-dry-run"}}`) + " | " + k.Command("create", "--dry-run=server", "-f", "-"),
		remove,
		k.Command("create", "-f", file),
	}, " && ")
	return change, nil
}

// SavedAs returns the name of the file in which Recreate's command saves the new object.
func SavedAs(object cluster.Object) string {
	return url.PathEscape(fmt.Sprintf("%s.%s.%s.new.json", strings.ToLower(cluster.KindOf(object).Name), object.GetNamespace(), object.GetName()))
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
	if replicas := workload.ReplicasField(after); replicas != nil && only(func(o cluster.Object) { *workload.ReplicasField(o) = *replicas }) {
		return k.On("scale", before, fmt.Sprint("--replicas=", **replicas))
	}
	node, isNode := after.(*v1.Node)
	if !isNode {
		return ""
	}
	old := before.(*v1.Node).Spec
	if old.Unschedulable && !node.Spec.Unschedulable {
		return k.Command("uncordon", "node/"+node.Name)
	}
	added := slices.IndexFunc(node.Spec.Taints, func(taint v1.Taint) bool { return !rules.HasTaint(before.(*v1.Node), taint) })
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

func (c Change) patchArgs() []string {
	switch args := []string{"-p", string(c.Patch)}; c.PatchType {
	case types.MergePatchType:
		return slices.Insert(args, 0, "--type=merge")
	case types.JSONPatchType:
		return slices.Insert(args, 0, "--type=json")
	default:
		return args
	}
}

func diff(action Action, before, after cluster.Object) (Change, error) {
	change := changeOf(action, before)
	old, oldErr := json.Marshal(before)
	changed, err := json.Marshal(after)
	if err := errors.Join(oldErr, err); err != nil {
		return change, err
	}
	if patch, exact := strategicPatch(old, changed, before, after); exact {
		change.PatchType, change.Patch = types.StrategicMergePatchType, patch
		if _, custom := before.(*v1alpha1.DedicatedPool); custom {
			change.PatchType = types.MergePatchType // Its spec has no merged lists, so the two patches are the same.
		}
		return change, nil
	}
	operations, err := jsonpatch.CreatePatch(old, changed)
	if err != nil {
		return change, fmt.Errorf("making a patch for %s: %w", cluster.Ref(before), err)
	}
	// The library's order follows that of a map. Only the operations on one list depend on each other.
	slices.SortStableFunc(operations, func(a, b jsonpatch.Operation) int { return strings.Compare(listOf(a.Path), listOf(b.Path)) })
	change.PatchType = types.JSONPatchType
	change.Patch, err = json.Marshal(operations)
	return change, err
}

// listOf returns a JSON pointer as far as its first index.
func listOf(path string) string {
	parts := strings.Split(path, "/")
	if i := slices.IndexFunc(parts, func(part string) bool { return part != "" && strings.Trim(part, "0123456789") == "" }); i >= 0 {
		parts = parts[:i]
	}
	return strings.Join(parts, "/")
}

// strategicPatch reports whether its patch gives the changed object. It does not where two items of a list share a merge
// key, as one port does over TCP and UDP.
func strategicPatch(old, changed []byte, before, after cluster.Object) (json.RawMessage, bool) {
	patch, err := pluginutil.CreateMergePatch(before, after)
	if err != nil {
		return nil, false
	}
	patch = withoutRestatements(patch)
	patched, err := strategicpatch.StrategicMergePatch(old, patch, before)
	if err != nil {
		return nil, false
	}
	left, err := jsonpatch.CreatePatch(patched, changed)
	return patch, err == nil && len(left) == 0
}

// withoutRestatements drops the directives that restate the order of each list, and the fields that stay.
func withoutRestatements(patch json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	// What was decoded a moment ago encodes again.
	if json.Unmarshal(patch, &fields) == nil && fields != nil {
		maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
			return name == "$retainKeys" || strings.HasPrefix(name, "$setElementOrder/")
		})
		for name, value := range fields {
			fields[name] = withoutRestatements(value)
		}
		patch, _ = json.Marshal(fields)
	} else if json.Unmarshal(patch, &items) == nil && items != nil {
		for i, item := range items {
			items[i] = withoutRestatements(item)
		}
		patch, _ = json.Marshal(items)
	}
	return patch
}
