// Package kubectl is the kubectl-berth command.
package kubectl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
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

// errFindings ends a command with exit code 1 and no message: its report has said what is wrong.
// Any other error is printed, and gives exit code 2.
var errFindings = errors.New("the report has findings")

// Env is what every command shares: the streams and the global flags.
type Env struct {
	genericiooptions.IOStreams
	// Kube is kubectl's own flags.
	Kube *genericclioptions.ConfigFlags
	// Files stand in for a server, if there are any.
	Files []string

	// format is the -o of whichever command runs.
	format     Format
	configFile string
	warned     map[string]bool
}

// newEnv returns an Env whose flags are the persistent flags of root.
func newEnv(root *cobra.Command, streams genericiooptions.IOStreams) *Env {
	env := &Env{IOStreams: streams, Kube: genericclioptions.NewConfigFlags(true), warned: map[string]bool{}}
	env.Kube.CacheDir = nil // Nothing is cached.
	flags := root.PersistentFlags()
	env.Kube.AddFlags(flags)
	flags.StringArrayVarP(&env.Files, "filename", "f", nil, "Read the cluster from this file, directory or - (stdin) in place of a server; may be repeated")
	flags.StringVar(&env.configFile, "config", "", "Berth's KubeSchedulerConfiguration file, in place of the installed one")
	return env
}

// Namespace returns the namespace of -n or of the current context. Files owe nothing to a context.
func (e *Env) Namespace() (string, error) {
	switch {
	case *e.Kube.Namespace != "":
		return *e.Kube.Namespace, nil
	case len(e.Files) > 0:
		return metav1.NamespaceDefault, nil
	}
	namespace, _, err := e.Kube.ToRawKubeConfigLoader().Namespace()
	return namespace, explainNoCluster(err)
}

// RESTConfig returns the way to the server.
func (e *Env) RESTConfig() (*rest.Config, error) {
	config, err := e.Kube.ToRESTConfig()
	if err != nil {
		return nil, explainNoCluster(err)
	}
	// With no kubeconfig, the flags fall back on localhost:8080, where no cluster has listened for years.
	if raw, err := e.Kube.ToRawKubeConfigLoader().RawConfig(); err == nil && *e.Kube.APIServer == "" &&
		config.Host == clientcmd.ClusterDefaults.Server && os.Getenv("KUBERNETES_MASTER") == "" &&
		raw.CurrentContext == "" && *e.Kube.Context == "" && *e.Kube.ClusterName == "" {
		return nil, errNoCluster
	}
	return config, nil
}

var errNoCluster = errors.New("no cluster to ask: choose one with KUBECONFIG, --kubeconfig or --context, or read one from files with -f")

func explainNoCluster(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errNoCluster
	}
	return err
}

// Load reads the cluster from the files or the server. only limits what a server is asked for, as in
// cluster.FromServer. The caller should pass the state's caveats to Warn.
func (e *Env) Load(ctx context.Context, only ...string) (*cluster.State, error) {
	var config []byte
	if e.configFile != "" {
		var err error
		config, err = os.ReadFile(e.configFile)
		if err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
		if len(config) == 0 {
			return nil, fmt.Errorf("--config: %s is empty", e.configFile)
		}
	}
	state, err := e.readCluster(ctx, only)
	if err == nil && config != nil {
		state.Berth.Config, state.Berth.ConfigSource = string(config), e.configFile
	}
	return state, err
}

func (e *Env) readCluster(ctx context.Context, only []string) (*cluster.State, error) {
	if len(e.Files) > 0 {
		// -n chooses what to ask about, and must not change the cluster that is asked.
		return cluster.FromFiles(e.Files, e.In, metav1.NamespaceDefault)
	}
	namespace, err := e.Namespace()
	if err != nil {
		return nil, err
	}
	config, err := e.RESTConfig()
	if err != nil {
		return nil, err
	}
	return cluster.FromServer(ctx, config, namespace, only...)
}

// Warn prints each note on the error stream, once.
func (e *Env) Warn(notes ...string) {
	for _, note := range notes {
		if !e.warned[note] {
			e.warned[note] = true
			e.Say("note: " + note)
		}
	}
}

// Say prints a message on the error stream. It may quote a file or the cluster.
func (e *Env) Say(message string) {
	for line := range strings.SplitSeq(strings.TrimRight(message, "\n"), "\n") {
		_, _ = fmt.Fprintln(e.ErrOut, text.Safe(strings.ReplaceAll(line, "\t", "  "))) // There is nowhere left to complain.
	}
}
