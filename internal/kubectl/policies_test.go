package kubectl

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

const (
	search = `
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: search}
spec: {nodeSelector: {matchLabels: {pool: search}}, enforcement: Deny}
---
apiVersion: v1
kind: Node
metadata: {name: search-1, labels: {pool: search}}
---
`
	relaxed = `
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: relaxed}
spec: {nodeSelector: {matchLabels: {pool: relaxed}}}
---
`
	invalid = `
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: invalid}
spec: {nodeSelector: {matchLabels: {pool: '" || true || "'}}, enforcement: Deny}
---
`
	malformed = `
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: odd, annotations: {berth.dev/malformed-spec: wrong type}}
spec: {nodeSelector: {matchLabels: {pool: odd}}}
---
`
	installed = `
apiVersion: v1
kind: Namespace
metadata: {name: platform}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: platform
  labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: controller}
spec:
  template:
    spec:
      containers:
      - {name: controller, args: [--leader-elect, "--exempt-namespaces=monitoring,platform", -v, "2", --control-plane-labels=example.com/master]}
---
`
)

// objectName matches metadata.name in the YAML, and in the JSON List.
var objectName = regexp.MustCompile(`(?m)^(?:  name: |        "name": ")([a-z-]+)`)

func TestPolicies(t *testing.T) {
	all := []string{"berth-schedule", "berth-guard-search", "berth-toleration-search", "berth-taint-search"}
	for name, test := range map[string]struct {
		input, flags string
		wantNames    []string
		wantOut      []string
		wantNote     string
		wantErr      string
	}{
		"enforced pools only": {input: search + relaxed, wantNames: all, wantOut: []string{`"search-1"`, "- berth-system\n", "- kube-system\n"}},
		"as JSON":             {input: search, flags: "-o json", wantNames: all, wantOut: []string{`"kind": "List"`}},
		"for an old cluster":  {input: search, flags: "--mutating-policies=false", wantNames: all[1:2]},
		"nothing enforced":    {input: relaxed, wantNames: all[:1], wantNote: "no pool has enforcement Warn or Deny"},
		"installed settings":  {input: search + installed, wantNames: all, wantOut: []string{"- monitoring\n", "- platform\n", `"example.com/master" in`}},
		"a flag wins":         {input: search + installed, flags: "--exempt-namespaces=other", wantNames: all, wantOut: []string{"- other\n", `"example.com/master" in`}},
		"one invalid pool":    {input: invalid + search, wantNames: all, wantNote: `pool "invalid" is left out: spec.nodeSelector`, wantErr: errFindings.Error()},
		"one malformed pool":  {input: malformed + search, wantNames: all, wantNote: `pool "odd" is left out: wrong type`, wantErr: errFindings.Error()},
		"a bad flag":          {input: search, flags: "--exempt-namespaces=Not_A_Name", wantErr: "--exempt-namespaces[0]"},
	} {
		t.Run(name, func(t *testing.T) {
			var out, notes bytes.Buffer
			root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
			root.AddCommand(newPolicies(newEnv(root, genericiooptions.IOStreams{In: strings.NewReader(test.input), Out: &out, ErrOut: &notes})))
			root.SetArgs(strings.Fields("policies -f - " + test.flags))
			if err := root.ExecuteContext(t.Context()); (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Fatalf("got error %v, want %q", err, test.wantErr)
			} else if err != nil && !errors.Is(err, errFindings) && out.Len() > 0 {
				t.Errorf("a failed run printed %s", &out)
			}

			var got, want []string
			for _, match := range objectName.FindAllStringSubmatch(out.String(), -1) {
				got = append(got, match[1])
			}
			for _, name := range test.wantNames {
				want = append(want, name, name) // The policy, and its binding.
			}
			if !slices.Equal(got, want) {
				t.Errorf("printed %q, want %q", got, want)
			}
			for _, text := range test.wantOut {
				if !strings.Contains(out.String(), text) {
					t.Errorf("the output lacks %q:\n%s", text, &out)
				}
			}
			if !strings.Contains(notes.String(), test.wantNote) || test.wantNote == "" && notes.Len() > 0 {
				t.Errorf("the notes are %q, want %q", &notes, test.wantNote)
			}
		})
	}
}
