package schedtest

import (
	"math/rand/v2"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
)

// Dice makes random inputs for differential tests. It draws from few values, so that they often meet.
type Dice struct{ *rand.Rand }

// OneIn is true once in n times.
func (d Dice) OneIn(n int) bool { return d.IntN(n) == 0 }

// Pick returns one of the choices.
func (d Dice) Pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// App returns a value of the label app.
func (d Dice) App() string { return d.Pick("web", "db", "cache") }

// Namespace returns the name of one that may not exist.
func (d Dice) Namespace() string { return d.Pick("default", "default", "default", "other", "third") }

// SocialPod returns a pod with any mix of affinity terms and spread constraints, over nodes' hostnames, zones and
// racks. It may ask for nodes by their label disk, and for namespaces by their label team.
func (d Dice) SocialPod(name string) *v1.Pod {
	pod := Pod(name, "", "").Namespace(d.Namespace()).Label("app", d.App())
	if d.OneIn(2) {
		pod.Label("version", d.Pick("1", "2"))
	}
	pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{}, PodAntiAffinity: &v1.PodAntiAffinity{}}
	switch d.IntN(8) {
	case 0:
		pod.NodeSelector(map[string]string{"disk": d.Pick("ssd", "hdd")})
	case 1:
		pod.NodeAffinityIn("disk", []string{d.Pick("ssd", "hdd")}, st.NodeSelectorTypeMatchExpressions)
	}
	with, without := pod.Spec.Affinity.PodAffinity, pod.Spec.Affinity.PodAntiAffinity
	for d.OneIn(5) {
		with.RequiredDuringSchedulingIgnoredDuringExecution = append(with.RequiredDuringSchedulingIgnoredDuringExecution, d.term())
	}
	for d.OneIn(8) {
		without.RequiredDuringSchedulingIgnoredDuringExecution = append(without.RequiredDuringSchedulingIgnoredDuringExecution, d.term())
	}
	for _, preferred := range []*[]v1.WeightedPodAffinityTerm{&with.PreferredDuringSchedulingIgnoredDuringExecution, &without.PreferredDuringSchedulingIgnoredDuringExecution} {
		for d.OneIn(4) {
			*preferred = append(*preferred, v1.WeightedPodAffinityTerm{Weight: 1 + 33*d.Int32N(4), PodAffinityTerm: d.term()})
		}
	}
	for range d.IntN(4) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, d.constraint())
	}
	return pod.Obj()
}

func (d Dice) topology() string { return d.Pick(v1.LabelHostname, v1.LabelTopologyZone, "rack") }

func (d Dice) selector() *metav1.LabelSelector {
	switch d.IntN(12) {
	case 0:
		return nil
	case 1:
		return &metav1.LabelSelector{}
	case 2:
		return st.MakeLabelSelector().NotIn("app", []string{d.App()}).Obj()
	case 3:
		return st.MakeLabelSelector().In("app", []string{"web", "db"}).Exists("version").Obj()
	default:
		return st.MakeLabelSelector().Label("app", d.App()).Obj()
	}
}

func (d Dice) term() v1.PodAffinityTerm {
	term := v1.PodAffinityTerm{LabelSelector: d.selector(), TopologyKey: d.topology()}
	for d.OneIn(5) {
		term.Namespaces = append(term.Namespaces, d.Namespace())
	}
	switch d.IntN(10) {
	case 0:
		term.NamespaceSelector = &metav1.LabelSelector{}
	case 1:
		term.NamespaceSelector = st.MakeLabelSelector().Label("team", d.Pick("red", "blue")).Obj()
	case 2:
		term.NamespaceSelector = st.MakeLabelSelector().NotIn("team", []string{"red"}).Obj()
	}
	return term
}

func (d Dice) constraint() v1.TopologySpreadConstraint {
	c := v1.TopologySpreadConstraint{MaxSkew: 1 + d.Int32N(2), TopologyKey: d.topology(), LabelSelector: d.selector(), WhenUnsatisfiable: v1.ScheduleAnyway}
	if d.OneIn(2) {
		c.WhenUnsatisfiable = v1.DoNotSchedule
		if d.OneIn(3) {
			c.MinDomains = new(2 + d.Int32N(4))
		}
	}
	if d.OneIn(4) {
		c.MatchLabelKeys = []string{"version"}
	}
	if d.OneIn(4) {
		c.NodeAffinityPolicy = new(v1.NodeInclusionPolicyIgnore)
	}
	return c
}
