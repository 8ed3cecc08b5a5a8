package rebalance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

// world is a cluster whose scheduler and workload controllers run to a standstill after every change.
type world struct {
	*testing.T
	*simulator.Scheduler
	random          *rand.Rand
	serial          int
	moves, reclaims int
	refused         int
}

var teams = []string{"a", "b", "c"}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) addNode() {
	node := pick(w, kit.Node, kit.Node, kit.Node, kit.Master)(w.name("n"), pick(w, "2", "3", "4"), "32Gi")
	// Some nodes are in two pools.
	for range pick(w, 0, 1, 1, 1, 2) {
		node.Label(pick(w, teams[:2]...), "yes")
	}
	w.Put(node.Obj())
}

func (w *world) putPool(team string) {
	pool := kit.Pool(team, v1alpha1.PlacementPreferred, v1alpha1.OutsidersLastResort)
	pool.Spec.NodeSelector = *kit.Selector(team + "=yes")
	pool.Spec.Lending = &v1alpha1.Lending{MaxPercent: pick(w, nil, nil, new(int32(50))), Reclaim: pick(w, v1alpha1.ReclaimAlways, v1alpha1.ReclaimAlways, v1alpha1.ReclaimNever)}
	w.Put(pool)
}

func (w *world) addWorkload() {
	added, team, size, priority := newWorkload(w.name("w"), 2+w.random.IntN(3), ""), pick(w, teams...), pick(w, "500m", "1", "1500m"), pick[int32](w, 0, 0, 10)
	added.specs(func(spec *v1.PodSpec) { spec.Containers[0].Resources.Requests, spec.Priority = cpu(size), &priority })
	if w.random.IntN(4) == 0 {
		for _, pod := range added.pods {
			pod.Annotations = map[string]string{rules.DoNotDisrupt: "true"}
		}
	}
	if w.random.IntN(3) == 0 {
		added.others = append(added.others, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Name: added.deployment.Name},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: added.set.Spec.Selector, MinAvailable: new(intstr.FromInt(len(added.pods) - w.random.IntN(2)))},
		})
	}
	switch w.random.IntN(10) {
	case 0:
		added.mount(v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/data"}}, v1.ReadWriteMany)
	case 1:
		source := pick(w, v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/data"}}, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
		added.specs(func(spec *v1.PodSpec) { spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: source}} })
	case 2, 3:
		// Its pods have only just become Ready, whenever they are placed.
		added.deployment.Spec.MinReadySeconds = 3600
	case 4:
		added.deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
	// Team c has opted in, and its running pods may be older than that.
	if w.random.IntN(3) == 0 {
		added.specs(func(spec *v1.PodSpec) { spec.SchedulerName = v1.DefaultSchedulerName })
	}
	for _, object := range added.objects() {
		if cluster.KindOf(object).Namespaced {
			object.SetNamespace(team)
		}
		w.Put(object)
	}
}

// recreate adds the Pending pod that a ReplicaSet would make in place of this one.
func (w *world) recreate(pod *v1.Pod) *v1.Pod {
	pod = workload.Unbound(pod)
	pod.Spec.SchedulerName = w.SchedulerOf(pod)
	pod.Name = w.name("p")
	pod.UID = types.UID(pod.Name)
	w.Put(pod)
	return pod
}

// syncStatus plays the kubelets and the disruption controller.
func (w *world) syncStatus() {
	for _, pod := range cluster.Where(w.State, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" && !podutil.IsPodReady(pod) }) {
		pod = pod.DeepCopy()
		pod.Status = v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()}}}
		w.Put(pod)
	}
	for _, budget := range cluster.All[*policyv1.PodDisruptionBudget](w.State) {
		budget = budget.DeepCopy()
		healthy, wanted := int32(w.covered(budget)), budget.Spec.MinAvailable.IntVal
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, CurrentHealthy: healthy, DesiredHealthy: wanted, DisruptionsAllowed: max(healthy-wanted, 0)}
		w.Put(budget)
	}
}

// covered counts the budget's Ready pods.
func (w *world) covered(budget *policyv1.PodDisruptionBudget) int {
	return len(cluster.Where(w.State, func(pod *v1.Pod) bool {
		return rules.Covers(budget, pod) && pod.Spec.NodeName != "" && podutil.IsPodReady(pod)
	}))
}

// checkHarmless holds the pods that one move takes down to what the loop promises. before is the cluster as the move began.
func (w *world) checkHarmless(before *cluster.State, gone []*v1.Pod) {
	for _, pod := range gone {
		lost := len(slices.DeleteFunc(slices.Clone(gone), func(other *v1.Pod) bool { return kube.ControllerUID(other) != kube.ControllerUID(pod) }))
		ready := len(cluster.Where(before, func(other *v1.Pod) bool {
			return kube.ControllerUID(other) == kube.ControllerUID(pod) && other.Spec.NodeName != "" && podutil.IsPodReady(other)
		}))
		budget := cluster.Get[*policyv1.PodDisruptionBudget](before, pod.Namespace, pod.Labels["app"])
		switch left := ready - lost; {
		case pod.Annotations[rules.DoNotDisrupt] != "":
			w.Errorf("%s is protected", pod.Name)
		case len(pod.Spec.Volumes) > 0:
			w.Errorf("%s leaves its data behind", pod.Name)
		case workload.Owner(before, pod).(*appsv1.Deployment).Spec.MinReadySeconds > 0:
			w.Errorf("the workload of %s has no other replica that is available", pod.Name)
		case left == 0 || left < workload.Replicas(workload.Controller(before, pod))-1:
			w.Errorf("the workload of %s is left with %d replicas", pod.Name, left)
		case budget != nil && left < budget.Spec.MinAvailable.IntValue():
			w.Errorf("evicting %s breaks its budget", pod.Name)
		case cluster.Get[*v1.Namespace](before, "", pod.Namespace).Labels[enforceLabel] != "":
			w.Errorf("%s can't be created again", pod.Name)
		}
	}
}

const enforceLabel = "pod-security.kubernetes.io/enforce"

// schedule places Pending pods, and recreates their victims, until there are no more victims.
func (w *world) schedule() {
	for range 50 {
		w.syncStatus()
		pending, evicted := cluster.Where(w.State, workload.Waiting), false
		outcomes := w.PlaceAll(pending)
		for _, pod := range pending {
			for _, victim := range outcomes[pod].Victims {
				if outcomes[pod].Reclaimed {
					w.reclaims++
				}
				w.recreate(victim)
				evicted = true
			}
		}
		if !evicted {
			w.syncStatus()
			return
		}
	}
	w.Fatal("the scheduler keeps evicting pods")
}

// rebalance makes the loop's moves. Each is planned afresh, as after a restart, and with no backoff or minimum age to hide a cycle.
func (w *world) rebalance() {
	pods := len(cluster.All[*v1.Pod](w.State))
	for range 3*pods + 1 {
		before, plan := w.State.Clone(), MakePlan(schedulerOn(w.T, w.State.Clone()), Options{Max: 1, Unattended: true})
		moves := plan.Moves
		if len(moves) == 0 {
			w.refused += len(plan.Spared)
			return
		}
		w.moves++
		leaving := moves[0].pod.DeepCopy()
		leaving.DeletionTimestamp = new(metav1.Now())
		w.Put(leaving)
		replacement := w.recreate(leaving)
		outcome := w.PlaceAll([]*v1.Pod{replacement})[replacement]
		if outcome.Node == "" {
			w.Fatalf("the replacement has no node: %+v", moves[0])
		}
		if tier := w.Ranking(replacement).Tier(w.Node(outcome.Node).Node()); tier > moves[0].fromTier || (tier == moves[0].fromTier && !moves[0].cause.evensOut()) {
			w.Fatalf("the replacement went to %s, which is no better: %+v", outcome.Node, moves[0])
		}
		if replacement.Spec.SchedulerName != "berth" {
			w.Errorf("the replacement is not Berth's: %+v", moves[0])
		}
		w.checkHarmless(before, append([]*v1.Pod{moves[0].pod}, outcome.Victims...))
		for _, victim := range outcome.Victims {
			w.recreate(victim)
		}
		w.Remove(leaving)
		w.schedule()
		if now := len(cluster.All[*v1.Pod](w.State)); now != pods {
			w.Fatalf("there were %d pods, and now there are %d", pods, now)
		}
	}
	w.Fatalf("%d pods are still moving after %d moves", pods, 3*pods)
}

func teamNamespace(name string) *v1.Namespace {
	namespace := kit.Team(name)
	namespace.Labels[admission.ScheduleLabel] = fmt.Sprint(name == "c")
	return namespace
}

// Churn makes random changes to seeded clusters, and rebalances each after every change. It then gives visit a copy of the cluster.
func Churn(t *testing.T, visit func(*testing.T, *simulator.Scheduler)) {
	var moves, reclaims, refused int
	for seed := range uint64(32) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{T: t, Scheduler: schedulerOn(t, stateOf(append(optInPolicy(admission.OptInName), teamNamespace("a"), teamNamespace("b"), teamNamespace("c"))...)), random: rand.New(rand.NewPCG(seed, 13))}
			w.putPool("a")
			w.putPool("b")
			w.Put(kit.Master("master", "8", "32Gi").Obj())
			for range 3 {
				w.addNode()
			}
			for range 24 {
				switch roll := w.random.IntN(10); {
				case roll < 5:
					w.addWorkload()
				case roll < 7:
					w.addNode()
				case roll < 8:
					w.putPool(pick(w, teams[:2]...))
					team := teamNamespace(pick(w, teams...))
					if w.random.IntN(2) == 0 {
						team.Labels[enforceLabel] = "restricted"
					}
					w.Put(team)
				default:
					// Some workloads go, and a few are left short.
					goes := map[types.UID]bool{}
					for _, set := range cluster.All[*appsv1.ReplicaSet](w.State) {
						goes[set.UID] = w.random.IntN(3) == 0
					}
					for _, pod := range cluster.Where(w.State, func(pod *v1.Pod) bool { return goes[kube.ControllerUID(pod)] || w.random.IntN(20) == 0 }) {
						w.Remove(pod)
					}
				}
				w.schedule()
				w.rebalance()
			}
			visit(t, schedulerOn(t, w.State.Clone()))
			moves, reclaims, refused = moves+w.moves, reclaims+w.reclaims, refused+w.refused
		})
	}
	if moves < 30 || reclaims < 10 || refused < 50 {
		t.Errorf("%d moves, %d reclaims and %d obstacles are too few to prove anything", moves, reclaims, refused)
	}
}
