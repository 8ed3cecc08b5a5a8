package simulate

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Migration is what would change if the other scheduler's workloads all moved to one Scheduler.
type Migration struct {
	To Scheduler `json:"to"`
	// Workloads and Pods count what would move.
	Workloads int `json:"workloads"`
	Pods      int `json:"pods"`
	// Changes has each workload whose pods would fare differently. Another node of the same tier is no difference.
	Changes []Change `json:"changes"`
	// Stranded and Started are the sums over Changes.
	Stranded int `json:"stranded"`
	Started  int `json:"started"`
	// Unplaced says why pods are stranded.
	Unplaced []explain.Explanation `json:"unplaced,omitempty"`
}

// Change is where one workload's pods are, and where they would be.
type Change struct {
	Namespace string      `json:"namespace"`
	Workload  string      `json:"workload"`
	Before    []Placement `json:"before"`
	After     []Placement `json:"after"`
	// Stranded is how many fewer of its pods would start, and Started how many more.
	Stranded int `json:"stranded,omitempty"`
	Started  int `json:"started,omitempty"`
}

// Compare moves the workloads of a namespace, or of all, to Berth and then, from the same start, to kube-scheduler.
func Compare(s *simulator.Scheduler, namespace string, kubectl fix.Kubectl) []Migration {
	pods := cluster.Where(s.State, func(pod *v1.Pod) bool {
		return !podutil.IsPodTerminal(pod) && pod.DeletionTimestamp == nil && workload.RefusalOf(pod) == nil
	})
	before := text.Map(pods, func(pod *v1.Pod) placedPod { return placedPod{pod, placementOf(s, pod)} })
	var migrations []Migration
	for _, to := range []Scheduler{Berth, Stock} {
		trial := s.Try()
		m := migrate(s, to, slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return namespace != "" && pod.Namespace != namespace }))
		// There are no fixes, which would have to be written for a workload that has yet to move.
		explainer := explain.New(s, kubectl)
		for _, stranded := range m.addChanges(s, before) {
			x := explainer.Reasons(stranded[0])
			x.Pods = kube.Names(stranded)
			m.Unplaced = append(m.Unplaced, x)
		}
		trial.Undo()
		migrations = append(migrations, m)
	}
	return migrations
}

// migrate replaces one pod at a time, as a rollout would. Each finds its own room free, so that only a rule can strand it.
func migrate(s *simulator.Scheduler, to Scheduler, pods []*v1.Pod) Migration {
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		moves := (to == Stock && s.IsBerth(pod.Spec.SchedulerName)) || (to == Berth && MayMoveToBerth(s, pod))
		return !moves || !workload.IsRecreated(pod)
	})
	// A pod that is Pending must not take the room of one that runs.
	pending := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return !workload.Waiting(pod) })

	m, workloads := Migration{To: to, Changes: []Change{}}, map[workloadKey]bool{}
	var waiting, victims []*v1.Pod
	for _, pod := range append(slices.DeleteFunc(pods, workload.Waiting), pending...) {
		next := s.NextPod(pod)
		if next.Spec.NodeName != "" {
			continue
		}
		m.Pods, workloads[workloadKey{pod.Namespace, workloadOf(s.State, pod)}] = m.Pods+1, true
		next.Spec.SchedulerName = to.nameFor(s, next)
		s.Delete(pod)
		next = s.Add(next)
		placed := s.Place(next)
		if victims = append(victims, placed.Victims...); placed.Node == "" {
			waiting = append(waiting, next)
		}
	}
	m.Workloads = len(workloads)

	for _, outcome := range s.PlaceAll(waiting) {
		victims = append(victims, outcome.Victims...)
	}
	// A victim whose own turn came later has been replaced already.
	victims = slices.DeleteFunc(victims, func(pod *v1.Pod) bool { return s.State.Find(pod) != nil })
	slices.SortFunc(victims, kube.ByName)
	again, _ := s.Recreate(victims...)
	s.PlaceAll(again)
	return m
}

// MayMoveToBerth leaves out a third scheduler's pods, and Berth's own, which can't be placed by what they run.
func MayMoveToBerth(s *simulator.Scheduler, pod *v1.Pod) bool {
	return pod.Spec.SchedulerName == v1.DefaultSchedulerName && !s.IsBerth(pod.Spec.SchedulerName) && !rules.IsBerthsOwn(pod.Labels)
}

type workloadKey struct{ namespace, workload string }

// placedPod is a pod and its place before a migration.
type placedPod struct {
	pod *v1.Pod
	Placement
}

// addChanges compares where the pods were with where they are now, and returns each workload's stranded pods.
func (m *Migration) addChanges(s *simulator.Scheduler, before []placedPod) (stranded [][]*v1.Pod) {
	for _, own := range text.GroupBy(before, func(p placedPod) workloadKey { return workloadKey{p.Namespace, p.Workload} }) {
		change := Change{Namespace: own[0].Namespace, Workload: own[0].Workload}
		var stuck []*v1.Pod
		gained := 0
		for _, was := range own {
			now, after := cluster.Get[*v1.Pod](s.State, was.Namespace, was.Name), was.Placement
			if now == nil {
				after = Placement{Namespace: after.Namespace, Name: after.Name, Workload: after.Workload, Lost: true}
			} else if now != was.pod {
				after = placementOf(s, now)
			}
			if after.starts() {
				gained++
			} else if now != nil {
				stuck = append(stuck, now)
			}
			if was.starts() {
				gained--
			}
			change.Before, change.After = append(change.Before, was.Placement), append(change.After, after)
		}
		if maps.Equal(countOutcomes(change.Before), countOutcomes(change.After)) {
			continue
		}
		change.Stranded, change.Started = max(-gained, 0), max(gained, 0)
		m.Changes, m.Stranded, m.Started = append(m.Changes, change), m.Stranded+change.Stranded, m.Started+change.Started
		if change.Stranded > 0 && len(stuck) > 0 {
			stranded = append(stranded, stuck)
		}
	}
	return stranded
}

// countOutcomes counts pods by how they fare, whatever their nodes are called.
func countOutcomes(placements []Placement) map[outcome]int {
	counts := map[outcome]int{}
	for _, p := range placements {
		counts[outcome{p.Tier, p.starts(), p.NoAddress}]++
	}
	return counts
}

type outcome struct {
	tier              string
	starts, noAddress bool
}
