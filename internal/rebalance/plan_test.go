package rebalance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	kit "berth.dev/berth/test/schedtest"
)

func master() *v1.Node { return kit.Master("master", "8", "32Gi").Obj() }

func worker(name, cpu string) *v1.Node { return kit.Node(name, cpu, "32Gi").Obj() }

func cpu(amount string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: resource.MustParse(amount), v1.ResourceMemory: resource.MustParse("64Mi")}
}

// testWorkload is a Deployment with its ReplicaSet and Ready pods of one CPU each, in the default namespace.
type testWorkload struct {
	deployment *appsv1.Deployment
	set        *appsv1.ReplicaSet
	pods       []*v1.Pod
	// others is what else a test adds to the cluster.
	others []cluster.Object
}

func newWorkload(name string, replicas int, node string) *testWorkload {
	meta := func(name, kind string, owner cluster.Object) metav1.ObjectMeta {
		meta := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name)}
		if owner != nil {
			meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}
		}
		return meta
	}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	template := v1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels},
		Spec:       v1.PodSpec{SchedulerName: "berth", Containers: []v1.Container{{Name: "app", Image: "app", Resources: v1.ResourceRequirements{Requests: cpu("1")}}}},
	}
	w := &testWorkload{deployment: &appsv1.Deployment{
		ObjectMeta: meta(name, "", nil), Spec: appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: selector, Template: template},
	}}
	objectfile.Default(w.deployment)
	w.set = &appsv1.ReplicaSet{
		ObjectMeta: meta(name+"-set", "Deployment", w.deployment), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(replicas)), Selector: selector, Template: *w.deployment.Spec.Template.DeepCopy()},
	}
	for i := range replicas {
		pod := &v1.Pod{ObjectMeta: meta(fmt.Sprint(name, "-", i), "ReplicaSet", w.set), Spec: *w.set.Spec.Template.Spec.DeepCopy()}
		pod.Labels, pod.Spec.NodeName, pod.CreationTimestamp = labels.Merge(selector.MatchLabels, nil), node, metav1.NewTime(time.Now().Add(-time.Hour))
		pod.Status = v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp}}}
		w.pods = append(w.pods, pod)
	}
	return w
}

// specs changes the template and every pod alike.
func (w *testWorkload) specs(change func(*v1.PodSpec)) {
	change(&w.deployment.Spec.Template.Spec)
	change(&w.set.Spec.Template.Spec)
	for _, pod := range w.pods {
		change(&pod.Spec)
	}
}

// mount gives the pods a claim that is bound to such a volume.
func (w *testWorkload) mount(source v1.PersistentVolumeSource, mode v1.PersistentVolumeAccessMode) {
	name := w.deployment.Name
	w.specs(func(spec *v1.PodSpec) {
		spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	})
	w.others = append(w.others, &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{PersistentVolumeSource: source}}, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: []v1.PersistentVolumeAccessMode{mode}},
	})
}

func (w *testWorkload) objects() []cluster.Object {
	objects := []cluster.Object{w.deployment, w.set}
	for _, pod := range w.pods {
		objects = append(objects, pod)
	}
	return append(objects, w.others...)
}

func optInPolicy(name string) []cluster.Object {
	meta := metav1.ObjectMeta{Name: name}
	return []cluster.Object{&admissionv1.MutatingAdmissionPolicy{ObjectMeta: meta}, &admissionv1.MutatingAdmissionPolicyBinding{ObjectMeta: meta}}
}

func stateOf(objects ...cluster.Object) *cluster.State {
	state := cluster.New(objects...)
	state.AddMissingNamespaces()
	return state
}

func schedulerOn(t testing.TB, state *cluster.State) *simulator.Scheduler {
	t.Helper()
	s, err := simulator.New(t.Context(), state)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func plan(t *testing.T, options Options, objects ...cluster.Object) Plan {
	t.Helper()
	return MakePlan(schedulerOn(t, stateOf(objects...)), options)
}

func summary(moves []Move) []string {
	var lines []string
	for _, move := range moves {
		line := move.Name + " to " + move.To
		if move.Obstacle != "" {
			line = move.Name + ": " + move.Obstacle
		} else if move.Warning != "" {
			line += ": " + move.Warning
		}
		lines = append(lines, line)
	}
	return lines
}

func TestPlan(t *testing.T) {
	budget := func(name string, allowed int32) *policyv1.PodDisruptionBudget {
		return &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status:     policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: allowed},
		}
	}
	volume := func(source v1.VolumeSource) func(*testWorkload) {
		return func(w *testWorkload) {
			w.specs(func(spec *v1.PodSpec) { spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: source}} })
		}
	}
	annotate := func(key, value string) func(*testWorkload) {
		return func(w *testWorkload) { w.pods[0].Annotations = map[string]string{key: value} }
	}
	optedIn := func(value string) func(*testWorkload) {
		return func(w *testWorkload) {
			w.set.Spec.Template.Spec.SchedulerName = v1.DefaultSchedulerName
			w.others = append(w.others, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceDefault, Labels: map[string]string{admission.ScheduleLabel: value}}})
		}
	}
	recreate := func(w *testWorkload) {
		w.deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
	quota := func(w *testWorkload) {
		w.others = append(w.others, &v1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "q"}, Spec: v1.ResourceQuotaSpec{Hard: v1.ResourceList{v1.ResourcePods: resource.MustParse("1")}},
		})
	}
	const (
		restarts   = "web-0 to worker: it is the only replica of deployment/web, so a rolling restart moves it"
		goesDown   = "web-0 to worker: it is the only replica of deployment/web, which is down until a replacement is available"
		last       = "web-0: it is the only replica of deployment/web"
		notOptedIn = "web-0: default-scheduler could put it back: set schedulerName: berth in its template"
	)
	both, unattended := []string{"web-0 to worker", "web-1 to worker"}, Options{Unattended: true}
	for name, test := range map[string]struct {
		replicas      int
		change        func(*testWorkload)
		options       Options
		listsPolicies bool
		// want is the moves, then the pods that stay, then those that wait.
		want []string
	}{
		"room for both":                       {replicas: 2, want: both},
		"room for two":                        {replicas: 3, want: append(both, "web-2: worker: Insufficient cpu")},
		"opted in":                            {replicas: 2, change: optedIn("true"), want: both},
		"no longer opted in":                  {replicas: 1, change: optedIn("false"), options: unattended, want: []string{notOptedIn}},
		"kube-scheduler's, by hand":           {replicas: 1, change: optedIn("false"), want: []string{restarts}},
		"a label that no policy gives effect": {replicas: 1, change: optedIn("true"), options: unattended, listsPolicies: true, want: []string{notOptedIn}},
		"--max":                               {replicas: 2, options: Options{Max: 1}, want: []string{"web-0 to worker", "web-1: " + maxReached}},
		"--node":                              {replicas: 2, options: Options{From: "worker"}},
		"-l":                                  {replicas: 2, change: func(w *testWorkload) { w.pods[1].Labels["a"] = "b" }, options: Options{Selector: labels.Set{"a": "b"}.AsSelector()}, want: both[1:]},
		"not safe to evict":                   {replicas: 1, change: annotate(rules.SafeToEvict, "false"), want: []string{"web-0: it is annotated " + rules.SafeToEvict + "=false"}},
		"do not disrupt":                      {replicas: 1, change: annotate(rules.DoNotDisrupt, "true"), want: []string{"web-0: it is annotated " + rules.DoNotDisrupt}},
		"emptyDir in memory":                  {replicas: 2, change: volume(v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}), want: both},
		"too young":                           {replicas: 1, options: Options{MinAge: 2 * time.Hour}, want: []string{"web-0: it is less than 2h0m0s old"}},
		"backed off":                          {replicas: 1, options: Options{BackedOff: sets.New[types.UID]("web")}, want: []string{"web-0: the last move of its workload did not help"}},
		"one replica":                         {replicas: 1, options: unattended, want: []string{restarts}},
		"Recreate, by hand":                   {replicas: 1, change: recreate, want: []string{last + ", which is down until a replacement is available: --allow-downtime allows that"}},
		"Recreate, with downtime":             {replicas: 1, change: recreate, options: Options{Downtime: true}, want: []string{goesDown}},
		"Recreate":                            {replicas: 1, change: recreate, options: unattended, want: []string{last}},
		"a paused Deployment":                 {replicas: 1, change: func(w *testWorkload) { w.deployment.Spec.Paused = true }, options: unattended, want: []string{last}},
		"maxUnavailable: 1": {replicas: 1, options: unattended, want: []string{last}, change: func(w *testWorkload) {
			w.deployment.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(1))
		}},
		"a volume for one node": {replicas: 1, options: unattended, want: []string{last}, change: func(w *testWorkload) {
			w.mount(v1.PersistentVolumeSource{}, v1.ReadWriteOnce)
		}},
		"the last Ready of two": {replicas: 2, options: unattended, want: []string{"web-1 to worker", "web-0 to worker"}, change: func(w *testWorkload) {
			w.pods[1].Status.Conditions[0].Status = v1.ConditionFalse
		}},
		"the other is Ready, but not for long enough": {replicas: 2, options: Options{Unattended: true, Selector: labels.Set{"a": "b"}.AsSelector()},
			want: []string{"web-0: it is the last available replica of deployment/web"}, change: func(w *testWorkload) {
				w.deployment.Spec.MinReadySeconds, w.pods[0].Labels["a"], w.pods[1].Status.Conditions[0].LastTransitionTime = 60, "b", metav1.Now()
			}},
		"a hostPath behind a claim": {replicas: 1, want: []string{"web-0: it would lose the data in volume data: --delete-local-data allows that"}, change: func(w *testWorkload) {
			w.mount(v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/data"}}, v1.ReadWriteMany)
		}},
		"in mid-rollout": {replicas: 1, want: []string{"web-0: deployment/web is in the middle of a rollout"}, change: func(w *testWorkload) {
			w.deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 2, UpdatedReplicas: 1}
		}},
		"emptyDir on disk": {replicas: 2, want: []string{"web-0 to worker", "web-1: it would lose the data in volume data: --delete-local-data allows that"}, change: func(w *testWorkload) {
			volume(v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})(w)
			annotate(rules.SafeToEvict, "true")(w)
		}},
		"a budget that a restart satisfies": {replicas: 1, want: []string{restarts}, change: func(w *testWorkload) { w.others = append(w.others, budget("a", 0)) }},
		"a spent budget": {replicas: 1, options: unattended, want: []string{"web-0: PodDisruptionBudget a allows no disruption"}, change: func(w *testWorkload) {
			w.others = append(w.others, budget("a", 0))
		}},
		"two budgets": {replicas: 1, want: []string{"web-0: the Eviction API refuses a pod with more than one disruption budget: a and b"}, change: func(w *testWorkload) {
			w.others = append(w.others, budget("a", 1), budget("b", 1))
		}},
		"a budget that waives a pod that never started": {replicas: 1, want: []string{restarts}, change: func(w *testWorkload) {
			w.others, w.pods[0].Status = append(w.others, budget("a", 0)), v1.PodStatus{Phase: v1.PodPending}
		}},
		"short of replicas": {replicas: 2, options: unattended, change: func(w *testWorkload) { w.set.Spec.Replicas = new(int32(3)) },
			want: []string{"web-0: its workload has only 2 of its 3 replicas", "web-1: its workload has only 2 of its 3 replicas"}},
		"a full quota, under a restart": {replicas: 1, change: quota,
			want: []string{"web-0: its replacement could not be created: ResourceQuota q has too little left: pods: needs 1, with 0 left of 1"}},
		"a full quota, under an eviction": {replicas: 1, change: func(w *testWorkload) { quota(w); recreate(w) }, options: Options{Downtime: true}, want: []string{goesDown}},
		"a full quota, with downtime":     {replicas: 1, change: quota, options: Options{Downtime: true}, want: []string{goesDown}},
		"system-critical": {replicas: 1, options: unattended, want: []string{"web-0: it is system-critical"}, change: func(w *testWorkload) {
			w.specs(func(spec *v1.PodSpec) { spec.PriorityClassName = "system-cluster-critical" })
		}},
		"the whole cluster is opted in": {replicas: 2, options: unattended, want: both, change: func(w *testWorkload) {
			w.set.Spec.Template.Spec.SchedulerName = v1.DefaultSchedulerName
			w.others = append(w.others, optInPolicy(admission.OptInAllName)...)
		}},
		"a lone replica that is not Ready": {replicas: 1, options: unattended, want: []string{last}, change: func(w *testWorkload) {
			recreate(w)
			w.pods[0].Status.Conditions[0].Status = v1.ConditionFalse
		}},
		"resized up":   {replicas: 1, want: []string{restarts}, change: func(w *testWorkload) { w.pods[0].Spec.Containers[0].Resources.Requests = cpu("3") }},
		"resized down": {replicas: 1, want: []string{"web-0: worker: Insufficient cpu"}, change: func(w *testWorkload) { w.set.Spec.Template.Spec.Containers[0].Resources.Requests = cpu("3") }},
		"sized by a LimitRange": {replicas: 1, want: []string{"web-0: worker: Insufficient cpu"}, change: func(w *testWorkload) {
			w.set.Spec.Template.Spec.Containers[0].Resources.Requests = nil
			w.others = append(w.others, &v1.LimitRange{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "sizes"},
				Spec:       v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{{Type: v1.LimitTypeContainer, DefaultRequest: cpu("3")}}},
			})
		}},
		"a cordoned worker": {replicas: 1, want: []string{"web-0: worker: node(s) were unschedulable"}, change: func(w *testWorkload) {
			w.others = append(w.others, kit.Node("worker", "2", "32Gi").Unschedulable(true).Obj())
		}},
		"Pending pods come first": {replicas: 1, want: []string{"web-0: worker: Insufficient cpu; Pending pods take their room first"}, change: func(w *testWorkload) {
			w.others = newWorkload("queued", 2, "").objects()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkload("web", test.replicas, "master")
			if test.change != nil {
				test.change(w)
			}
			state := stateOf(append([]cluster.Object{master(), worker("worker", "2")}, w.objects()...)...)
			if test.listsPolicies {
				state.Listed = []string{"mutatingadmissionpolicies.admissionregistration.k8s.io", "mutatingadmissionpolicybindings.admissionregistration.k8s.io"}
			}
			got := MakePlan(schedulerOn(t, state), test.options)
			if diff := cmp.Diff(test.want, summary(slices.Concat(got.Moves, got.Spared, got.WaitingPods))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			for _, move := range got.Moves {
				if (move.Restart == "web") != strings.Contains(move.Warning, "rolling restart") {
					t.Errorf("the move's method and its warning disagree: %+v", move)
				}
			}
		})
	}
}
