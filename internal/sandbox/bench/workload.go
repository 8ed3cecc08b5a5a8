package bench

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube/objectfile"
)

// workload is a built-in kind of load.
type workload struct {
	name, about string
	groups      int
	// shape, if set, edits a group's plain pod. siblings selects the group's pods.
	shape func(spec *v1.PodSpec, siblings *metav1.LabelSelector)
	// bare pods have no ReplicaSet, and so no default spreading.
	bare bool
	// pooled gives each group a namespace and a pool.
	pooled bool
	// full fills every worker, so that the pods overflow to the masters.
	full bool
	// measured gives every node a usage sample.
	measured bool
	// onePerNode is set if no two of the pods can share a node.
	onePerNode bool
}

var workloads = []workload{
	{name: "replicas", about: "the replicas of one Deployment", groups: 1},
	{name: "soft-anti-affinity", about: "replicas that prefer different nodes, as most Helm charts' do", groups: 1, shape: preferApart},
	{name: "required-anti-affinity", about: "replicas that require different nodes", groups: 1, shape: requireApart, onePerNode: true},
	{name: "spread", about: "replicas with a hard spread over zones and a soft one over nodes", groups: 1, shape: spread},
	{name: "claims", about: "replicas that share a bound ReadWriteMany claim", groups: 1, shape: mountClaim},
	{name: "metrics", about: "plain replicas, on nodes that each have a usage sample", groups: 1, measured: true},
	{name: "bare", about: "pods with no owner", groups: 1, bare: true},
	{name: "deployments", about: "50 Deployments, interleaved", groups: 50},
	{name: "pools", about: "a Deployment in each of 20 pools; stock is given the taints, tolerations and selectors", groups: pools, pooled: true},
	{name: "overflow", about: "full workers, and replicas with limits that overflow to masters; stock is given the toleration", groups: 1, shape: limit, full: true},
}

// Workloads returns the workloads' names.
func Workloads() []string {
	names := make([]string, len(workloads))
	for i, w := range workloads {
		names[i] = w.name
	}
	return names
}

// About describes one of Workloads.
func About(name string) string { return workloadNamed(name).about }

func workloadNamed(name string) workload { return workloads[slices.Index(Workloads(), name)] }

func preferApart(spec *v1.PodSpec, siblings *metav1.LabelSelector) {
	spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
		{Weight: 1, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: siblings}},
	}}}
}

func requireApart(spec *v1.PodSpec, siblings *metav1.LabelSelector) {
	spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
		{TopologyKey: v1.LabelHostname, LabelSelector: siblings},
	}}}
}

func spread(spec *v1.PodSpec, siblings *metav1.LabelSelector) {
	spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: siblings},
		{MaxSkew: 1, TopologyKey: v1.LabelHostname, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: siblings},
	}
}

func mountClaim(spec *v1.PodSpec, _ *metav1.LabelSelector) {
	spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claimName}}}}
}

func limit(spec *v1.PodSpec, _ *metav1.LabelSelector) {
	spec.Containers[0].Resources.Limits = spec.Containers[0].Resources.Requests
}

const (
	appLabel = "app"
	// measuredLabel marks the pods that a run schedules, with the number of their group.
	measuredLabel = "berth.dev/bench"

	defaultPods = 3000
	// defaultPodsPerNode leaves every workload room in a small cluster.
	defaultPodsPerNode = 50
)

// plan is a load on a cluster. Its pods are dealt in turn to the groups that want more.
type plan struct {
	name   string
	layout layout
	groups []group
}

// group is the pods of one template.
type group struct {
	// position is set for a group from the user's files.
	position  objectfile.Position
	namespace string
	template  v1.PodTemplateSpec
	// selector is that of the pods' ReplicaSet, or nil if they have no owner.
	selector *metav1.LabelSelector
	pods     int
	// forStock, if set, gives the stock scheduler's pods what Berth's need not say.
	forStock func(*v1.PodSpec)
}

func (w workload) plan(nodes int, opts Options) plan {
	p := plan{name: w.name, layout: layout{nodes: nodes, masters: zones, neighbours: opts.Neighbours, pooled: w.pooled, full: w.full, measured: w.measured}}
	pods := opts.Pods
	if pods == 0 {
		pods = min(defaultPods, defaultPodsPerNode*nodes)
		if w.onePerNode {
			pods = min(pods, nodes-zones)
		}
	}
	if w.full {
		p.layout.masters, p.layout.neighbours = min(max(zones, (pods+99)/100), nodes), 0
	}
	groups := w.groups
	if w.pooled {
		groups = p.layout.pools()
	}
	for i := range groups {
		labels := map[string]string{appLabel: fmt.Sprint(w.name, "-", i)}
		siblings := &metav1.LabelSelector{MatchLabels: labels}
		g := group{namespace: metav1.NamespaceDefault, template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec("100m")}}
		if w.shape != nil {
			w.shape(&g.template.Spec, siblings)
		}
		if !w.bare {
			g.selector = siblings
		}
		switch {
		case w.pooled:
			g.namespace, g.forStock = poolName(i), func(spec *v1.PodSpec) {
				taint := poolTaint(i)
				spec.NodeSelector = map[string]string{poolLabel: poolName(i)}
				spec.Tolerations = []v1.Toleration{{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}}
			}
		case w.full:
			g.forStock = func(spec *v1.PodSpec) {
				spec.Tolerations = []v1.Toleration{{Key: controlPlane, Operator: v1.TolerationOpExists}}
			}
		}
		p.groups = append(p.groups, g)
	}
	p.share(pods)
	return p
}

// share deals that many pods evenly to the groups.
func (p plan) share(pods int) {
	for i := range p.groups {
		p.groups[i].pods = (pods + len(p.groups) - 1 - i) / len(p.groups)
	}
}

// order returns the group of each pod, in the order that they are created.
func (p plan) order() (groups []int) {
	wanting := make([]int, len(p.groups))
	for i := range wanting {
		wanting[i] = i
	}
	for round := 0; len(wanting) > 0; round++ {
		wanting = slices.DeleteFunc(wanting, func(i int) bool { return p.groups[i].pods <= round })
		groups = append(groups, wanting...)
	}
	return groups
}

// needsOwnNodes reports whether any pod has a required term by hostname, which InterPodAffinityHostnameFastPath speeds up.
func (p plan) needsOwnNodes() bool {
	return slices.ContainsFunc(p.groups, func(g group) bool {
		affinity := g.template.Spec.Affinity
		return affinity != nil && affinity.PodAntiAffinity != nil && slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
			func(term v1.PodAffinityTerm) bool { return term.TopologyKey == v1.LabelHostname })
	})
}

func resources(cpu, memory string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
}

func podSpec(cpu string) v1.PodSpec {
	return v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "app:1", Resources: v1.ResourceRequirements{Requests: resources(cpu, "128Mi")}}}}
}

// replicaSet is all that a scheduler sees of a Deployment.
func (g group) replicaSet() *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-", Namespace: g.namespace},
		Spec:       appsv1.ReplicaSetSpec{Selector: g.selector, Template: g.template},
	}
}

// blame says which of the user's objects an error is about.
func (g group) blame(err error) error {
	if err == nil || g.position.File == "" {
		return err
	}
	return &objectfile.Error{Position: g.position, Err: err}
}

func podName(i int) string { return fmt.Sprintf("bench-%06d", i) }

// pod returns the i-th pod, which is of that group. owner is nil for a bare pod.
func (p plan) pod(i, group int, owner *appsv1.ReplicaSet, c *contender) *v1.Pod {
	g := p.groups[group]
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: podName(i), Namespace: g.namespace,
			Labels: map[string]string{measuredLabel: strconv.Itoa(group)}, Annotations: g.template.Annotations,
		},
		Spec: *g.template.Spec.DeepCopy(),
	}
	maps.Copy(pod.Labels, g.template.Labels)
	pod.Spec.SchedulerName = c.schedulerName
	if owner != nil {
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	}
	if c.stock && g.forStock != nil {
		g.forStock(&pod.Spec)
	}
	return pod
}
