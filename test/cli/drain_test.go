package cli_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"berth.dev/berth/internal/kubectl"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/test/expect"
)

func likes(node string) string {
	return fmt.Sprintf(`affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100,
  preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}}]}}`, node)
}

func memory(amount string) string { return "resources: {requests: {memory: " + amount + "}}" }

func (l lab) node(name string) *v1.Node {
	node, err := l.Client.CoreV1().Nodes().Get(l.Context(), name, metav1.GetOptions{})
	expect.Must(l.T, err)
	return node
}

// interrupter ends a command, as Ctrl-C does, once its progress has the words.
type interrupter struct {
	bytes.Buffer
	words  string
	cancel context.CancelFunc
}

func (i *interrupter) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(i.words)) {
		i.cancel()
	}
	return i.Buffer.Write(line)
}

func (l lab) interruptAt(words string, args ...string) {
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	progress := &interrupter{words: words, cancel: cancel}
	if code := kubectl.Run(ctx, append(args, "--kubeconfig", l.Kubeconfig), genericiooptions.IOStreams{Out: progress, ErrOut: progress}); code == 0 || ctx.Err() == nil {
		l.Fatalf("%v was not interrupted:\n%s", args, progress)
	}
}

func testRoom(l lab) {
	const ns = "room"
	defer l.clear(ns)
	l.create(ns, node("a", "", ""), node("b", "", ""), node("c", "", ""), pod("on-a", "nodeName: a", memory("5Gi")), pod("on-b", "nodeName: b", memory("3Gi")), pod("on-c", "nodeName: c", memory("8Gi")))
	l.settle()
	l.create(ns, controller("Deployment", "cache", 1, likes("b"), memory("2Gi")))
	l.awaitRunning(ns, map[string]int{"a": 1, "b": 2, "c": 1})
	l.create(ns, controller("Deployment", "search", 1, "", memory("4Gi")))
	l.awaitRunning(ns, map[string]int{"a": 1, "b": 2, "c": 1, "not running": 1})

	l.interruptAt("cordoned b", "rebalance", "--apply")
	if node := l.node("b"); node.Spec.Unschedulable || node.Annotations[rebalance.HeldAnnotation] != "" {
		l.Fatalf("an interrupt left %v and %+v", node.Annotations, node.Spec)
	}

	// A killed run has left both a and c held. Since then, someone has opened c and cordoned it for their own reasons.
	for _, name := range []string{"a", "c"} {
		held := corev1apply.Node(name).WithAnnotations(map[string]string{rebalance.HeldAnnotation: "room/other"}).WithSpec(corev1apply.NodeSpec().WithUnschedulable(true))
		_, err := l.Client.CoreV1().Nodes().Apply(l.Context(), held, metav1.ApplyOptions{FieldManager: "berth-room"})
		expect.Must(l.T, err)
	}
	for _, cordoned := range []bool{false, true} {
		_, err := l.Client.CoreV1().Nodes().Patch(l.Context(), "c", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned), metav1.PatchOptions{})
		expect.Must(l.T, err)
	}
	if out := l.run("check"); !strings.Contains(out.stdout, "- a is cordoned to make room") {
		l.Errorf("check gave %+v", out)
	}
	if out := l.run("rebalance", "--apply", "--for", "room/search"); out.code != 0 {
		l.Fatalf("making room gave %+v", out)
	}
	l.awaitRunning(ns, map[string]int{"a": 2, "b": 2, "c": 1})
	if got := []bool{l.node("a").Spec.Unschedulable, l.node("b").Spec.Unschedulable, l.node("c").Spec.Unschedulable}; got[0] || got[1] || !got[2] {
		l.Errorf("the cordons of a, b and c are %v, want only that of c", got)
	}
}

func testDrain(l lab) {
	const ns = "drain"
	defer l.clear(ns)
	operators := strings.Replace(budget("db", 2), "namespace: $NS}", "namespace: $NS, ownerReferences: [{apiVersion: db.example/v1, kind: Cluster, name: db, uid: u}]}", 1)
	l.create(ns, node("a", "", ""), controller("Deployment", "site", 1, "", memory("2Gi")), controller("Deployment", "api", 2, "", memory("1Gi")), budget("api", 2),
		controller("StatefulSet", "wiki", 1, "", ""), controller("StatefulSet", "db", 2, "", ""), operators,
		controller("Deployment", "tied", 1, "nodeSelector: {kubernetes.io/hostname: a}", ""))
	l.awaitRunning(ns, map[string]int{"a": 7})
	l.create(ns, node("b", "", ""))
	l.settle()

	if out := l.run("drain", "a", "--apply"); out.code != 1 || !strings.Contains(out.stdout, "--allow-downtime") || l.node("a").Spec.Unschedulable {
		l.Fatalf("without the flag: %+v", out)
	}
	// The first run is interrupted after one move, and the second waits in vain for the operator.
	l.interruptAt("[2/", "drain", "a", "--apply", "--allow-downtime")
	if out := l.run("drain", "a", "--apply", "--allow-downtime", "--timeout=8s"); out.code != 1 || !strings.Contains(out.stdout, "no eviction of drain/db-") {
		l.Fatalf("with the operator's budget in place: %+v", out)
	}
	expect.Must(l.T, l.Client.PolicyV1().PodDisruptionBudgets(ns).Delete(l.Context(), "db", metav1.DeleteOptions{}))
	if out := l.run("drain", "a", "--apply", "--allow-downtime"); out.code != 0 || !strings.Contains(out.stdout, "kubectl") || !l.node("a").Spec.Unschedulable {
		l.Fatalf("the last run: %+v", out)
	}
	l.awaitRunning(ns, map[string]int{"b": 6, "not running": 1})
}
