package fix

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	pluginutil "sigs.k8s.io/scheduler-plugins/pkg/util"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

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
