// Package cli_test runs kubectl-berth against real API servers and schedulers.
package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/dynamic"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/kubectl"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/test/expect"
)

// lab is a sandbox as one test uses it.
type lab struct {
	*testing.T
	*sandbox.Cluster
}

type output struct {
	code           int
	stdout, stderr string
}

func (l lab) runAs(access sandbox.Access, args ...string) output {
	var stdout, stderr bytes.Buffer
	code := kubectl.Run(l.Context(), append(args, "--kubeconfig", access.Kubeconfig), genericiooptions.IOStreams{Out: &stdout, ErrOut: &stderr})
	return output{code, stdout.String(), stderr.String()}
}

func (l lab) run(args ...string) output { return l.runAs(l.Access, args...) }

func report[T any](l lab, args ...string) T {
	l.Helper()
	out := l.run(append(args, "-o", "json")...)
	var decoded T
	if err := json.Unmarshal([]byte(out.stdout), &decoded); err != nil {
		l.Fatalf("%v: %v\n%s", args, err, out.stderr)
	}
	return decoded
}

func (l lab) explain(args ...string) []explain.Explanation {
	l.Helper()
	return report[struct{ Explanations []explain.Explanation }](l, append([]string{"explain"}, args...)...).Explanations
}

// create applies YAML documents, in which $NS stands for the namespace.
func (l lab) create(namespace string, documents ...string) {
	l.Helper()
	text := strings.ReplaceAll(strings.Join(documents, "\n---\n"), "$NS", namespace)
	contents, err := objectfile.Read([]string{"-"}, strings.NewReader(text))
	expect.Must(l.T, err)
	if len(contents.Notes) > 0 {
		l.Fatal(contents.Notes)
	}
	expect.Must(l.T, l.ApplyDecoded(l.Context(), contents.Objects))
}

func (l lab) pods(namespace string) []v1.Pod {
	l.Helper()
	list, err := l.Client.CoreV1().Pods(namespace).List(l.Context(), metav1.ListOptions{})
	expect.Must(l.T, err)
	return list.Items
}

func (l lab) resource(apiVersion, kind, namespace string) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(apiVersion, kind))
	return dynamic.NewForConfigOrDie(l.Config).Resource(resource).Namespace(namespace)
}

var atOnce = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)}

// clear leaves the cluster with no nodes, pools or pods for the next test.
func (l lab) clear(namespaces ...string) {
	l.Helper()
	for _, namespace := range namespaces {
		expect.Eventually(l.T, func() error {
			for _, kind := range [][2]string{{"apps/v1", "Deployment"}, {"apps/v1", "ReplicaSet"}, {"apps/v1", "StatefulSet"}, {"apps/v1", "DaemonSet"}, {"batch/v1", "Job"}, {"v1", "Pod"}} {
				expect.Must(l.T, l.resource(kind[0], kind[1], namespace).DeleteCollection(l.Context(), atOnce, metav1.ListOptions{}))
			}
			if left := len(l.pods(namespace)); left > 0 {
				return fmt.Errorf("%d pods are left in %s", left, namespace)
			}
			return nil
		})
	}
	expect.Must(l.T, l.resource("v1", "Node", "").DeleteCollection(l.Context(), atOnce, metav1.ListOptions{}))
	expect.Must(l.T, l.resource("berth.dev/v1alpha1", "DedicatedPool", "").DeleteCollection(l.Context(), atOnce, metav1.ListOptions{}))
}

// settle waits until each scheduler has seen the cluster's nodes, by what it says of a pod that fits nowhere.
func (l lab) settle() {
	l.Helper()
	nodes, err := l.Client.CoreV1().Nodes().List(l.Context(), metav1.ListOptions{})
	expect.Must(l.T, err)
	pods := l.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, scheduler := range []string{v1.DefaultSchedulerName, "berth"} {
		expect.Eventually(l.T, func() error {
			l.create(metav1.NamespaceDefault, pod("probe", "schedulerName: "+scheduler, `resources: {requests: {cpu: "1000"}}`))
			defer func() { expect.Must(l.T, pods.Delete(l.Context(), "probe", atOnce)) }()
			var said string
			expect.Eventually(l.T, func() error {
				probe, err := pods.Get(l.Context(), "probe", metav1.GetOptions{})
				if err != nil || len(probe.Status.Conditions) == 0 {
					return fmt.Errorf("%s has not tried the probe: %w", scheduler, err)
				}
				said = probe.Status.Conditions[0].Message
				return nil
			})
			if !strings.HasPrefix(said, fmt.Sprintf("0/%d nodes", len(nodes.Items))) {
				return fmt.Errorf("%s says: %s", scheduler, said)
			}
			return nil
		})
	}
}

// awaitObserved stands in for the time between two kubectl commands. A controller that learns of a deleted pod before
// it learns of the patch makes the next pod from the old template.
func (l lab) awaitObserved(workloads dynamic.ResourceInterface, name string) {
	l.Helper()
	expect.Eventually(l.T, func() error {
		workload, err := workloads.Get(l.Context(), name, metav1.GetOptions{})
		expect.Must(l.T, err)
		observed, _, err := unstructured.NestedInt64(workload.Object, "status", "observedGeneration")
		if expect.Must(l.T, err); observed < workload.GetGeneration() {
			return fmt.Errorf("the controller of %s has seen generation %d of %d", name, observed, workload.GetGeneration())
		}
		return nil
	})
}

// These write the YAML of tests. Each takes extra fields in flow style.

func node(name, metadata, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, %s}, spec: {%s}, status: {capacity: {cpu: "4", memory: 8Gi}}}`, name, metadata, spec)
}

const (
	masterLabel = `labels: {node-role.kubernetes.io/control-plane: ""}`
	masterTaint = `taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]`
)

func podSpec(spec, container string) string {
	return fmt.Sprintf(`{containers: [{name: main, image: pause, %s}], %s}`, container, spec)
}

func pod(name, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: $NS, labels: {app: %[1]s}}, spec: %s}`, name, podSpec(spec, container))
}

func controller(kind, name string, replicas int, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s, namespace: $NS}, spec: {replicas: %d,
  selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: %[4]s}}}`, kind, name, replicas, podSpec(spec, container))
}

func pool(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: %s}, spec: {nodeSelector: {matchLabels: {pool: %[1]s}}, %s}}`, name, spec)
}
