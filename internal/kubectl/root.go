// Package kubectl is the kubectl-berth command.
package kubectl

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"berth.dev/berth/internal/version"
)

// The exit codes.
const (
	exitOK       = 0
	exitFindings = 1
	exitFailed   = 2
)

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := &cobra.Command{
		Use:   "kubectl-berth",
		Short: "Ask the real scheduler why a pod is Pending, and what will fix it",
		Long: `Runs the scheduler's own plugins, stock and Berth's, on a live cluster or on files.
Berth need not be installed. Only --apply changes anything. Start with "check".

Exit codes: 0, all is well; 1, a pod can't be placed or there are findings; 2, the command could not run.`,
		Version:       version.String(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	env := newEnv(root, streams)
	root.AddCommand(newCheck(env), newExplain(env), newNodes(env), newPools(env), newAudit(env), newSimulate(env), newRebalance(env), newDrain(env),
		newMove(env), newSnapshot(env), newPolicies(env))
	completeGlobalFlags(root, env)

	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return exitOK
	case errors.Is(err, errFindings):
		return exitFindings
	default:
		env.Say("error: " + err.Error())
		return exitFailed
	}
}
