package kubectl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/text"
)

// shortNames holds the kinds that can be explained.
var shortNames = map[string]string{
	"Pod": "po", "Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs", "ReplicationController": "rc", "Job": "job",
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
func parseTargets(args []string) ([]target, error) {
	bare := kindNamed("pod")
	if len(args) > 1 && !strings.ContainsAny(args[0], "/.") && kindNamed(args[0]) != nil {
		bare, args = kindNamed(args[0]), args[1:]
	}
	var targets []target
	for _, arg := range args {
		t := target{bare, arg}
		if word, name, typed := strings.Cut(arg, "/"); typed {
			t = target{kindNamed(word), name}
			if t.kind == nil {
				return nil, fmt.Errorf("can't explain %q: the type must be pod, deployment, statefulset, daemonset, replicaset, replicationcontroller or job; "+
					"a namespace goes after -n", arg)
			}
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// pods returns the pod itself, or a workload's Pending pods.
func (t target) pods(state *cluster.State, namespace string) ([]*v1.Pod, error) {
	object := state.Lookup(t.kind, namespace, t.name)
	if object == nil {
		return nil, t.notFound(state, namespace)
	}
	if pod, isPod := object.(*v1.Pod); isPod {
		return []*v1.Pod{pod}, nil
	}
	if refusal := creationRefusal(object); refusal != "" {
		state.Notef("%s can't create its pods, which is no matter of scheduling: %s", cluster.Ref(object), refusal)
	}
	if pods := workload.PodsOf(state, object); len(pods) > 0 || t.kind.Name == "Job" {
		return slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !isPending(pod) }), nil
	}
	if state.Hides("pods", "replicasets.apps") {
		return nil, fmt.Errorf("the pods of %s can't be found without the right to list pods and replicasets", cluster.Ref(object))
	}
	pods, err := workload.Expand(state, object)
	if len(pods) > 0 {
		state.Notef("%s has no pods, so these are made from its template", cluster.Ref(object))
	} else if set, isSet := object.(*appsv1.DaemonSet); isSet {
		state.Notef("%s has no pods: no node matches its selector and tolerations", cluster.Ref(set))
	}
	return pods, err
}

// creationRefusal returns why admission, such as a quota, refuses a Deployment's pods.
func creationRefusal(object cluster.Object) string {
	if deployment, ok := object.(*appsv1.Deployment); ok {
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
				return condition.Message
			}
		}
	}
	return ""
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
	if meant, slipped := text.NearMiss(t.name, neighbours); slipped {
		return fmt.Errorf("%s; did you mean %s?", missing, meant)
	}
	if state.Hides(t.kind.String()) {
		missing += ", as far as you may see"
	}
	return errors.New(missing)
}
