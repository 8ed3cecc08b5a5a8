package chart_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	psa "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/rules"

	"berth.dev/berth/test/chart"
)

// release is the rendered documents, by kind/name.
type release map[string]string

func render(t *testing.T, values string, flags ...string) release {
	t.Helper()
	text, err := chart.Render(t, values, flags...)
	if err != nil {
		t.Fatal(err)
	}
	documents := release{}
	for document := range strings.SplitSeq("\n"+text, "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(document), &head); err != nil {
			t.Fatal(err)
		}
		if head.Kind != "" {
			documents[head.Kind+"/"+head.Name] = document
		}
	}
	return documents
}

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil || text == "" {
		t.Fatalf("decoding a %T from %q: %v", object, text, err)
	}
	return object
}

func (r release) scheduler(t *testing.T) *appsv1.Deployment {
	t.Helper()
	return decode[appsv1.Deployment](t, r["Deployment/berth-scheduler"])
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(chart.Path(t, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestLint(t *testing.T) {
	if output, err := chart.Helm(t, "", "lint", "--strict", "--kube-version=1.34.0", chart.Dir(t)); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestKubernetesVersions(t *testing.T) {
	for version, want := range map[string]bool{"1.33.9": false, "1.34.0": true, "v1.34.1-eks-113cf36": true, "v1.37.2+k3s1": true} {
		if _, err := chart.Render(t, "", "--kube-version", version); (err == nil) != want {
			t.Errorf("on %s: got %v, want accepted = %v", version, err, want)
		}
	}
}

func TestOwnPods(t *testing.T) {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		t.Fatal(err)
	}
	documents := render(t, "imagePullSecrets: [{name: login}]")
	for _, name := range []string{"berth-scheduler", "berth-controller"} {
		t.Run(name, func(t *testing.T) {
			template := decode[appsv1.Deployment](t, documents["Deployment/"+name]).Spec.Template
			spec, container := template.Spec, template.Spec.Containers[0]
			restricted := psa.LevelVersion{Level: psa.LevelRestricted, Version: psa.LatestVersion()}
			if result := policy.AggregateCheckResults(evaluator.EvaluatePod(restricted, &template.ObjectMeta, &spec)); !result.Allowed {
				t.Errorf("the pod is not restricted: %s", result.ForbiddenDetail())
			}
			got := []string{spec.SchedulerName, spec.ServiceAccountName, spec.PriorityClassName, container.Command[0], spec.ImagePullSecrets[0].Name}
			if diff := cmp.Diff([]string{corev1.DefaultSchedulerName, name, "berth-critical", "/" + name, "login"}, got); diff != "" {
				t.Errorf("scheduler, account, priority class, command and pull secret (-want +got):\n%s", diff)
			}
			if requests := container.Resources.Requests; requests.Cpu().IsZero() || requests.Memory().IsZero() {
				t.Errorf("requests = %v, want CPU and memory", requests)
			}
			if container.ReadinessProbe == nil || container.LivenessProbe == nil {
				t.Error("a probe is missing")
			}
		})
	}
}

func TestImage(t *testing.T) {
	_, rest, _ := strings.Cut(read(t, "Makefile"), "\nVERSION ?= ")
	version, _, _ := strings.Cut(rest, "\n")
	digest := "sha256:" + strings.Repeat("ab", 32)
	for values, want := range map[string]string{
		// What `make image` builds.
		"": "localhost/berth:" + version,
		"image: {repository: 'registry.example.com:5000/berth', tag: '1.10'}": "registry.example.com:5000/berth:1.10",
		"image: {tag: ignored, digest: '" + digest + "'}":                     "localhost/berth@" + digest,
	} {
		if got := render(t, values).scheduler(t).Spec.Template.Spec.Containers[0].Image; got != want {
			t.Errorf("with %q the image is %s, want %s", values, got, want)
		}
	}
}

func TestOptionalObjects(t *testing.T) {
	defaults := render(t, "")
	for _, tc := range []struct {
		values             string
		wantMore, wantLess []string
	}{
		{values: "scheduler: {replicas: 2}", wantMore: []string{"PodDisruptionBudget/berth-scheduler"}},
		{values: "crds: {install: false}", wantLess: []string{"CustomResourceDefinition/dedicatedpools.berth.dev"}},
		{values: "flowSchemas: {install: false}", wantLess: []string{
			"FlowSchema/berth-controller", "FlowSchema/berth-controller-leader-election", "FlowSchema/berth-scheduler", "FlowSchema/berth-scheduler-leader-election",
		}},
		{values: "priorityClassName: system-cluster-critical", wantLess: []string{"PriorityClass/berth-critical"}},
		{values: "grafanaDashboard: {enabled: true}", wantMore: []string{"ConfigMap/berth-dashboard"}},
		{values: "prometheusRule: {enabled: true}", wantMore: []string{"PrometheusRule/berth"}},
		{values: "serviceMonitor: {enabled: true}", wantMore: []string{
			"ClusterRoleBinding/berth-metrics-reader", "Secret/berth-metrics-reader", "ServiceAccount/berth-metrics-reader",
			"ServiceMonitor/berth-controller", "ServiceMonitor/berth-scheduler",
		}},
	} {
		got := render(t, tc.values)
		if more, less := missingFrom(defaults, got), missingFrom(got, defaults); !slices.Equal(more, tc.wantMore) || !slices.Equal(less, tc.wantLess) {
			t.Errorf("%s adds %v and removes %v, want %v and %v", tc.values, more, less, tc.wantMore, tc.wantLess)
		}
	}
	for name := range render(t, "controller: {enabled: false}") {
		if strings.Contains(name, "controller") {
			t.Errorf("%s is there without the controller", name)
		}
	}
}

func missingFrom(from, all release) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return from[name] != "" })
}

func TestSelectorsPickOnlyTheScheduler(t *testing.T) {
	// A user's label must not take a pod out of its own Deployment.
	documents := render(t, "scheduler: {replicas: 2, podLabels: {app.kubernetes.io/name: other, team: platform}}")
	ours := labels.Set(documents.scheduler(t).Spec.Template.Labels)
	controllers := labels.Set(decode[appsv1.Deployment](t, documents["Deployment/berth-controller"]).Spec.Template.Labels)
	for kind, set := range map[string]labels.Set{
		"Deployment":          documents.scheduler(t).Spec.Selector.MatchLabels,
		"Service":             decode[corev1.Service](t, documents["Service/berth-scheduler"]).Spec.Selector,
		"PodDisruptionBudget": decode[policyv1.PodDisruptionBudget](t, documents["PodDisruptionBudget/berth-scheduler"]).Spec.Selector.MatchLabels,
	} {
		if selector := set.AsSelector(); !selector.Matches(ours) || selector.Matches(controllers) {
			t.Errorf("the %s selects %v, where the scheduler has %v and the controller %v", kind, set, ours, controllers)
		}
	}
	if ours["team"] != "platform" {
		t.Errorf("labels = %v, want the user's too", ours)
	}
}

func TestEverythingFollowsTheNamespace(t *testing.T) {
	// YAML would read this name as a number.
	const namespace = "2024"
	values := "{scheduler: {replicas: 2}, serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}}"
	for name, document := range render(t, values, "--namespace", namespace) {
		if strings.Contains(document, chart.Namespace) || strings.Contains(document, "namespace: "+namespace) {
			t.Errorf("%s has the wrong namespace, or leaves it unquoted:\n%s", name, document)
		}
	}
}

func TestExtraRules(t *testing.T) {
	documents := render(t, "scheduler: {extraRules: [{apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [list]}]}")
	rules := decode[rbacv1.ClusterRole](t, documents["ClusterRole/berth-scheduler"]).Rules
	want := rbacv1.PolicyRule{APIGroups: []string{"scheduling.k8s.io"}, Resources: []string{"podgroups"}, Verbs: []string{"list"}}
	if diff := cmp.Diff(want, rules[len(rules)-1]); diff != "" {
		t.Errorf("the last rule (-want +got):\n%s", diff)
	}
}

func TestEveryCRDIsInstalledAndKept(t *testing.T) {
	documents := render(t, "")
	paths, err := filepath.Glob(chart.Path(t, "manifests/crds/*.yaml"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no CRD: %v", err)
	}
	for _, path := range paths {
		want := decode[apiextensionsv1.CustomResourceDefinition](t, read(t, "manifests/crds/"+filepath.Base(path)))
		got := decode[apiextensionsv1.CustomResourceDefinition](t, documents["CustomResourceDefinition/"+want.Name])
		if diff := cmp.Diff(want.Spec, got.Spec); diff != "" {
			t.Errorf("the chart's %s differs; run make generate (-want +got):\n%s", want.Name, diff)
		}
		if got.Annotations["helm.sh/resource-policy"] != "keep" {
			t.Errorf("helm uninstall would delete %s, and all its objects", want.Name)
		}
	}
}

func TestDisabledAlerts(t *testing.T) {
	all := strings.Count(read(t, "manifests/charts/berth/files/alerts.yaml"), "alert: ")
	rule := render(t, "prometheusRule: {enabled: true, disabledAlerts: [BerthNoLeader]}")["PrometheusRule/berth"]
	if got := strings.Count(rule, "alert: "); got != all-1 || strings.Contains(rule, "BerthNoLeader") {
		t.Errorf("got %d of %d alerts, want all but BerthNoLeader:\n%s", got, all, rule)
	}
}

func TestNoControllerNoControllerAlerts(t *testing.T) {
	for values, want := range map[string]bool{"{}": true, "{enabled: false}": false, "{replicas: 0}": false} {
		rule := render(t, "{prometheusRule: {enabled: true}, controller: "+values+"}")["PrometheusRule/berth"]
		if got := strings.Contains(rule, "BerthControllerDown"); got != want || !strings.Contains(rule, "BerthSchedulerDown") {
			t.Errorf("controller: %s: its alerts are there: %v, want %v:\n%s", values, got, want, rule)
		}
	}
}

func TestGuard(t *testing.T) {
	guard := func(values string) corev1.PodSpec {
		set := decode[appsv1.DaemonSet](t, render(t, values)["DaemonSet/berth-guard"])
		if !rules.IsGuard(&metav1.ObjectMeta{Namespace: set.Namespace, Labels: set.Spec.Template.Labels}) {
			t.Errorf("the scheduler would not know its pods: %+v", set.ObjectMeta)
		}
		return set.Spec.Template.Spec
	}
	const k0s, custom = "node.k0sproject.io/role", "scheduler: {pluginArgs: {ControlPlaneHeadroom: {nodeLabels: [role=master]}}}"
	for _, tc := range []struct {
		values, key, value string
		want               bool
	}{
		{"", "node-role.kubernetes.io/control-plane", "true", true}, {"", k0s, "control-plane", true}, {"", k0s, "worker", false},
		{"guard: null", k0s, "control-plane", true}, {custom, "role", "master", true}, {custom, k0s, "control-plane", false},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelOSStable: "linux", tc.key: tc.value}}}
		if got, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: guard(tc.values)}).Match(node); got != tc.want || err != nil {
			t.Errorf("with %q it runs on a node labelled %s=%s: %v, %v", tc.values, tc.key, tc.value, got, err)
		}
	}

	spec := guard("guard: {reserve: 512Mi}")
	main := spec.Containers[0]
	if spec.HostPID || len(spec.Volumes) != 1 || len(main.Ports) > 0 || main.SecurityContext.Privileged != nil || len(main.SecurityContext.Capabilities.Add) > 0 ||
		!slices.Equal(main.Args, []string{"--reserve=512Mi"}) {
		t.Errorf("the guard has more than it needs, or lacks its reserve: %+v", spec)
	}
	for name := range render(t, "guard: {enabled: false}") {
		if strings.Contains(name, "guard") {
			t.Errorf("with the guard off there is a %s", name)
		}
	}
}
