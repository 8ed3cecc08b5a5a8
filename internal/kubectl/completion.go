package kubectl

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/simulator/cluster"
)

// completionTimeout keeps a cluster that is down from freezing the shell.
const completionTimeout = 5 * time.Second

// Arguments returns the arguments of a process. kubectl completes a plugin's words by running kubectl_complete-berth,
// so a link by that name is all that completion takes.
func Arguments(argv []string) []string {
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

func completeGlobalFlags(root *cobra.Command, env *Env) {
	utilruntime.Must(root.RegisterFlagCompletionFunc("namespace", completeNames(env, "namespaces")))
	utilruntime.Must(root.RegisterFlagCompletionFunc("context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		config, _ := env.Kube.ToRawKubeConfigLoader().RawConfig() // A broken kubeconfig has no contexts to offer.
		return startingWith(typed, slices.Sorted(maps.Keys(config.Contexts))), cobra.ShellCompDirectiveNoFileComp
	}))
}

func completeNames(env *Env, resource string) cobra.CompletionFunc {
	kind := cluster.Kinds[slices.IndexFunc(cluster.Kinds, func(k *cluster.Kind) bool { return k.String() == resource })]
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return startingWith(typed, names(cmd.Context(), env, kind, "")), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeTargets offers Pending pods and the types, or the names of the type that has been typed.
func completeTargets(env *Env) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		if word, _, hasType := strings.Cut(typed, "/"); hasType {
			return startingWith(typed, names(cmd.Context(), env, kindNamed(word), word+"/")), cobra.ShellCompDirectiveNoFileComp
		}
		if pods := startingWith(typed, names(cmd.Context(), env, kindNamed("pod"), "")); len(pods) > 0 {
			return pods, cobra.ShellCompDirectiveNoFileComp
		}
		return startingWith(typed, []string{"daemonset/", "deployment/", "job/", "statefulset/"}), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// names returns nothing on any error, which a shell has no place to show.
func names(ctx context.Context, env *Env, kind *cluster.Kind, prefix string) []string {
	namespace, err := env.Namespace()
	if err != nil || kind == nil || slices.Contains(env.Files, "-") {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	state, err := env.Load(ctx, kind.String())
	if err != nil {
		return nil
	}
	var found []string
	for _, object := range state.OfKind(kind) {
		pod, isPod := object.(*v1.Pod)
		if (!kind.Namespaced || object.GetNamespace() == namespace) && (!isPod || explain.IsTroubled(state, pod)) {
			found = append(found, prefix+object.GetName())
		}
	}
	return found
}

func startingWith(typed string, words []string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) })
}
