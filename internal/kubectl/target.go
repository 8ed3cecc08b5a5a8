package kubectl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// shortNames holds the kinds that can be explained.
var shortNames = map[string]string{
	"Pod": "po", "Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs", "ReplicationController": "rc", "Job": "job",
	"CronJob": "cj",
}

// target is a pod or a workload, as the user named it.
type target struct {
	kind *cluster.Kind
	name string
}

// kindNamed returns the kind that kubectl knows by a word, or nil.
func kindNamed(word string) *cluster.Kind {
	word, _, _ = strings.Cut(strings.ToLower(word), ".")
	for _, kind := range cluster.Kinds {
		if short, known := shortNames[kind.Name]; known && slices.Contains([]string{short, strings.ToLower(kind.Name), kind.Resource}, word) {
			return kind
		}
	}
	return nil
}

// parseTargets takes kubectl's forms: NAME, TYPE/NAME and TYPE NAME.
func parseTargets(args []string, allNamespaces bool) ([]target, error) {
	bare := kindNamed("pod")
	if len(args) > 1 && !strings.ContainsAny(args[0], "/.") && kindNamed(args[0]) != nil {
		bare, args = kindNamed(args[0]), args[1:]
	}
	var targets []target
	for _, arg := range args {
		t := target{bare, arg}
		if word, name, typed := strings.Cut(arg, "/"); typed {
			t = target{kindNamed(word), name}
		}
		if t.kind == nil {
			return nil, fmt.Errorf("%q: the type must be pod, deployment, statefulset, daemonset, replicaset, replicationcontroller, job or cronjob; "+
				"a namespace goes after -n", arg)
		}
		targets = append(targets, t)
	}
	if allNamespaces && len(targets) > 0 {
		return nil, errors.New("a name can't be looked up in all namespaces: drop -A, or use -n")
	}
	return targets, nil
}

// podsOf returns the pods that are named, and the Pending or refused pods of the workloads that are.
func podsOf(state *cluster.State, namespace string, targets []target) ([]*v1.Pod, error) {
	if slices.ContainsFunc(targets, func(t target) bool { return t.kind.Name == "Pod" && state.Lookup(t.kind, namespace, t.name) == nil }) {
		workload.AddMissing(state, nil) // It may be one that an earlier answer made up from a template.
	}
	objects, err := lookUp(state, namespace, targets)
	if err != nil {
		return nil, err
	}
	if workloads := slices.DeleteFunc(slices.Clone(objects), func(o cluster.Object) bool { return cluster.KindOf(o).Name == "Pod" }); len(workloads) > 0 {
		workload.AddMissing(state, workloads)
	}
	var pods []*v1.Pod
	for _, object := range objects {
		if pod, isPod := object.(*v1.Pod); isPod {
			pods = append(pods, pod)
			continue
		}
		own := workload.PodsOf(state, object)
		if len(own) == 0 && state.Hides("pods", "replicasets.apps") {
			return nil, fmt.Errorf("the pods of %s can't be found without the right to list pods and replicasets", cluster.Ref(object))
		}
		pods = append(pods, slices.DeleteFunc(own, func(pod *v1.Pod) bool { return !explain.IsTroubled(state, pod) })...)
	}
	seen := sets.New[*v1.Pod]()
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		again := seen.Has(pod)
		seen.Insert(pod)
		return again
	}), nil
}

// lookUp returns the objects that are named.
func lookUp(state *cluster.State, namespace string, targets []target) ([]cluster.Object, error) {
	var objects []cluster.Object
	for _, t := range targets {
		object := state.Lookup(t.kind, namespace, t.name)
		if object == nil {
			return nil, t.notFound(state, namespace)
		}
		if !slices.Contains(objects, object) {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

func (t target) notFound(state *cluster.State, namespace string) error {
	missing := fmt.Sprintf("there is no %s %q in namespace %s", strings.ToLower(t.kind.Name), t.name, namespace)
	var neighbours, namespaces []string
	for _, other := range state.OfKind(t.kind) {
		if other.GetNamespace() == namespace {
			neighbours = append(neighbours, other.GetName())
		} else if other.GetName() == t.name {
			namespaces = append(namespaces, other.GetNamespace())
		}
	}
	if len(namespaces) > 0 {
		return fmt.Errorf("%s, but there is in %s: use -n", missing, text.List(namespaces))
	}
	for _, kind := range cluster.Kinds {
		if short := shortNames[kind.Name]; short != "" && state.Lookup(kind, namespace, t.name) != nil {
			return fmt.Errorf("%s; did you mean %s/%s?", missing, short, t.name)
		}
	}
	if meant, misspelt := text.NearMiss(t.name, neighbours); misspelt {
		return fmt.Errorf("%s; did you mean %s?", missing, meant)
	}
	if state.Hides(t.kind.String()) {
		missing += ", as far as you may see"
	}
	return errors.New(missing)
}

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
