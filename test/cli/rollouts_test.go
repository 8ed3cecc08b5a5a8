package cli_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/test/expect"
)

const defaultSeeds = 10

var rolloutSeeds = flag.Uint64("seeds", defaultSeeds, "how many random clusters to apply fixes on")

// scenario is a cluster, and a workload named app that something is wrong with.
type scenario struct {
	cluster []string
	kind    string
	// before, if set, is the workload as it first ran.
	before, workload string
}

const hardRule = "requiredDuringSchedulingIgnoredDuringExecution"

func (d dice) scenario() scenario {
	s := scenario{kind: d.pick("Deployment", "Deployment", "Deployment", "StatefulSet", "StatefulSet", "DaemonSet", "Job", "Pod")}
	workers, cpu := 1+d.IntN(3), d.pick("500m", "1", "1500m")
	replicas := 1 + d.IntN(workers+1)
	var spec, container, nodeSpec, nodeLabel string
	faults := []func(){
		func() { spec += "nodeSelector: {disk: " + d.pick("nmve", "tape") + "}, " },
		func() { cpu = d.pick("100Mi", "3", "5") },
		func() {
			nodeSpec = d.pick("unschedulable: true", "taints: [{key: team, value: red, effect: NoSchedule}]")
		},
		func() {
			s.cluster = append(s.cluster, `{apiVersion: v1, kind: LimitRange, metadata: {name: sizes, namespace: $NS},
  spec: {limits: [{type: Container, default: {cpu: 200m}}]}}`)
		},
		func() {
			s.cluster = append(s.cluster, "{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {pod-security.kubernetes.io/enforce: restricted}}}")
		},
		func() {
			spec, nodeLabel = spec+withBerth+", ", "pool: p"
			s.cluster = append(s.cluster, pool("p", "members: [{namespaceSelector: {matchLabels: {team: $NS}}}]"))
		},
		func() {
			replicas = workers + d.IntN(2)
			spec += "affinity: {podAntiAffinity: {" + hardRule + ": [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: app}}}]}}, "
		},
		func() { replicas, container = workers+d.IntN(2), "ports: [{containerPort: 80, hostPort: 80}], " },
		func() { replicas, spec = 2*workers, spec+spread("kubernetes.io/hostname", "app")+", " },
	}
	// The first three faults suit any kind, and the rest need replicas that a controller keeps trying for.
	choices := map[string]int{"Pod": 3, "Job": 3, "DaemonSet": 3}[s.kind]
	for _, i := range d.Perm(cmp.Or(choices, len(faults)))[:1+d.IntN(2)] {
		faults[i]()
	}
	if s.kind == "DaemonSet" {
		spec, nodeSpec, cpu = "", "", d.pick("100Mi", "3") // It makes no pod for a node that it doesn't select or tolerate.
	}

	for i := range workers {
		s.cluster = append(s.cluster, node(fmt.Sprint("w", i), "labels: {disk: nvme, "+nodeLabel+"}", nodeSpec))
	}
	if d.IntN(2) == 0 || strings.Contains(spec, "Spread") {
		s.cluster = append(s.cluster, node("master", masterLabel, masterTaint))
	}
	if d.IntN(2) == 0 || s.kind == "DaemonSet" {
		s.cluster = append(s.cluster, strings.Replace(pod("other", "nodeName: w0", `resources: {requests: {cpu: "2"}, limits: {cpu: "2"}}`), "$NS", "default", 1))
	}
	container += fmt.Sprintf("resources: {requests: {cpu: %q, memory: 64Mi}}", cpu)
	s.workload = s.write(replicas, spec, container)
	if s.kind == "Deployment" && d.IntN(2) == 0 {
		s.before = strings.Replace(s.workload, "image: pause", "image: old", 1)
		if d.IntN(2) == 0 {
			s.before = s.write(replicas, "", "")
		}
	}
	return s
}

func (s scenario) write(replicas int, spec, container string) string {
	switch s.kind {
	case "Pod":
		// The API server refuses this rule in the form in which it stores it.
		return pod("app", spec+`topologySpreadConstraints: [{maxSkew: 1, topologyKey: disk, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}, matchLabelKeys: [app]}]`, container)
	case "Job":
		return `{apiVersion: batch/v1, kind: Job, metadata: {name: app, namespace: $NS}, spec: {template: {metadata: {labels: {app: app}}, spec: ` +
			podSpec(spec+"restartPolicy: Never", container) + "}}}"
	case "DaemonSet":
		return strings.Replace(controller(s.kind, "app", 1, spec, container), "replicas: 1,", "", 1)
	}
	return controller(s.kind, "app", replicas, spec, container)
}

// rareScenarios is a deadlock and a spread that counts a master, which few seeds come up with.
func rareScenarios() []scenario {
	nodes := []string{node("w0", "", ""), node("w1", "", ""), node("master", masterLabel, masterTaint)}
	edge := controller("Deployment", "app", 2, "", "ports: [{containerPort: 80, hostPort: 80}]")
	return []scenario{
		{cluster: nodes, kind: "Deployment", before: strings.Replace(edge, "image: pause", "image: old", 1), workload: edge},
		{cluster: nodes, kind: "Deployment", workload: controller("Deployment", "app", 5, spread("kubernetes.io/hostname", "app"), "")},
	}
}

// testRollouts builds each random cluster once for each of its fixes, pastes the fix's commands, and sees the rollout finish.
func testRollouts(l lab) {
	applied, built := map[explain.Kind]int{}, uint64(0)
	var scenarios []scenario
	for seed := range *rolloutSeeds {
		scenarios = append(scenarios, dice{rand.New(rand.NewPCG(seed, 1))}.scenario())
	}
	for seed, s := range append(scenarios, rareScenarios()...) {
		for choice, offered := 0, 1; choice < offered; choice++ {
			l.Run(fmt.Sprintf("seed %d fix %d", seed, choice+1), func(t *testing.T) {
				l, namespace := lab{t, l.Cluster}, fmt.Sprintf("seed-%d-%d", seed, choice)
				defer l.clear(namespace, metav1.NamespaceDefault)
				built++
				fixes := l.getStuck(namespace, s)
				if offered = len(fixes); choice >= offered {
					return
				}
				l.Logf("%s: %s", s.kind, fixes[choice].Summary)
				l.applyFix(namespace, s.kind, fixes[choice])
				for _, kind := range fixes[choice].Kinds {
					applied[kind]++
				}
			})
		}
	}
	l.Log(applied)
	if built >= defaultSeeds && len(applied) < 8 {
		l.Errorf("the clusters called for too few kinds of fix: %v", applied)
	}
}

// getStuck sets a scenario up, and returns the fixes for its first stuck pods. It has none if the workload runs after all.
func (l lab) getStuck(namespace string, s scenario) []explain.Fix {
	l.create(namespace, s.cluster...)
	l.settle()
	var stuck []explain.Explanation
	for _, workload := range []string{s.before, s.workload} {
		if workload == "" {
			continue
		}
		l.create(namespace, workload)
		expect.Eventually(l.T, func() (err error) {
			stuck, err = l.atRest(namespace, s.kind)
			return err
		})
	}
	if len(stuck) == 0 {
		return nil
	}
	return stuck[0].Fixes
}

// atRest explains a workload once its rollout has ended or stalled.
func (l lab) atRest(namespace, kind string) ([]explain.Explanation, error) {
	switch err := l.finished(namespace, kind); {
	case err == nil:
		return nil, nil
	case errors.Is(err, errUnseen):
		return nil, err
	}
	states := func() (all []string, settled bool) {
		settled = true
		for _, pod := range l.pods(namespace) {
			_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
			refused := scheduled != nil && scheduled.Reason == v1.PodReasonUnschedulable
			all, settled = append(all, pod.Name), settled && pod.DeletionTimestamp == nil && (refused || podutil.IsPodReady(&pod))
		}
		return all, settled
	}
	before, _ := states()
	explanations := l.explain("-n", namespace)
	after, settled := states()
	moving := slices.ContainsFunc(explanations, func(x explain.Explanation) bool {
		return !x.Verdict.Stuck() || strings.Contains(x.Summary, "the rollout has") || (x.Verdict != explain.NotCreated && !slices.Contains(after, x.Pods[0]))
	})
	if !settled || moving || len(explanations) == 0 || !slices.Equal(before, after) {
		return nil, fmt.Errorf("the pods %v have not come to rest: %+v", after, explanations)
	}
	return explanations, nil
}

var newNodes = regexp.MustCompile(`add (a|\d+) (node|worker)s? (?:like|the size of) ([\w-]+)`)

func (l lab) applyFix(namespace, kind string, f explain.Fix) {
	running := func() int {
		return len(slices.DeleteFunc(l.pods(namespace), func(pod v1.Pod) bool { return !podutil.IsPodReady(&pod) }))
	}
	before := running()
	if add := newNodes.FindStringSubmatch(f.Summary); add != nil {
		count, _ := strconv.Atoi(add[1])
		for i := range max(count, 1) {
			l.copyNode(add[3], fmt.Sprint("added-", i), add[2] == "worker")
		}
	}
	for _, change := range f.Changes {
		l.apply(change)
	}
	expect.Eventually(l.T, func() error {
		err := l.finished(namespace, kind)
		if err == nil || (f.Placed < f.Tried && running() > before) {
			return nil
		}
		return fmt.Errorf("after %q: %w\n%s", f.Summary, err, l.run("explain", "-n", namespace).stdout)
	})
}

func (l lab) copyNode(from, to string, asWorker bool) {
	model, err := l.Client.CoreV1().Nodes().Get(l.Context(), from, metav1.GetOptions{})
	expect.Must(l.T, err)
	added := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: to}, Status: v1.NodeStatus{Capacity: model.Status.Capacity}}
	if !asWorker {
		added.Labels, added.Spec.Taints = model.Labels, model.Spec.Taints
		added.Labels[v1.LabelHostname] = to
	}
	_, err = l.Client.CoreV1().Nodes().Create(l.Context(), added, metav1.CreateOptions{})
	expect.Must(l.T, err)
}

var errUnseen = errors.New("its controller has not seen it yet")

// finished returns why the rollout of the workload named app has not finished, or nil.
func (l lab) finished(namespace, kind string) error {
	apps, get := l.Client.AppsV1(), metav1.GetOptions{}
	judge := func(object metav1.Object, observed int64, done bool, status fmt.Stringer) error {
		switch {
		case observed < object.GetGeneration():
			return errUnseen
		case !done:
			return fmt.Errorf("the rollout stands at %v", status)
		}
		return nil
	}
	switch kind {
	case "Deployment":
		w, err := apps.Deployments(namespace).Get(l.Context(), "app", get)
		expect.Must(l.T, err)
		return judge(w, w.Status.ObservedGeneration, deploymentutil.DeploymentComplete(w, &w.Status), &w.Status)
	case "StatefulSet":
		w, err := apps.StatefulSets(namespace).Get(l.Context(), "app", get)
		expect.Must(l.T, err)
		want, got := *w.Spec.Replicas, &w.Status
		return judge(w, got.ObservedGeneration, got.Replicas == want && got.UpdatedReplicas == want && got.ReadyReplicas == want, got)
	case "DaemonSet":
		w, err := apps.DaemonSets(namespace).Get(l.Context(), "app", get)
		expect.Must(l.T, err)
		want, got := w.Status.DesiredNumberScheduled, &w.Status
		return judge(w, got.ObservedGeneration, want > 0 && got.UpdatedNumberScheduled == want && got.NumberReady == want, got)
	}
	if !slices.ContainsFunc(l.pods(namespace), func(pod v1.Pod) bool { return pod.Status.Phase == v1.PodRunning || pod.Status.Phase == v1.PodSucceeded }) {
		return errors.New("no pod has started")
	}
	return nil
}
