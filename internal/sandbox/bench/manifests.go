package bench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
)

const (
	podName = "bench-%06d"
	// measuredLabel marks the pods that a run schedules, with the number of their group.
	measuredLabel = "berth.dev/bench"
	// hintsAnnotation marks a workload whose tolerations and node selector stand for Berth's rules. Berth's pods go without them.
	hintsAnnotation = "bench.berth.dev/hints"
	// churnAnnotation marks an object that is created and deleted again and again during a run.
	churnAnnotation = "bench.berth.dev/churn"
)

// plan is manifests, sorted into the pods to schedule and the cluster around them.
type plan struct {
	groups []group
	// order holds each pod's group, in the order that the pods are created: the groups take turns.
	order          []int
	cluster, churn []objectfile.Object
}

// group is the pods of one template.
type group struct {
	source   objectfile.Object
	template v1.PodTemplateSpec
	pods     int
	// selector is nil unless schedulers spread the pods by their owner. A ReplicaSet then stands in for that owner.
	selector *metav1.LabelSelector
	owner    []metav1.OwnerReference
	// claims is a StatefulSet's claim templates.
	claims []v1.PersistentVolumeClaim
}

// newPlan deals that many pods evenly to the workloads, or with 0 gives each the replicas that it states.
func newPlan(objects []objectfile.Object, pods int) (*plan, error) {
	p, stated := &plan{}, 0
	for _, object := range objects {
		if pod, isPod := object.Value.(*v1.Pod); isPod {
			// No kubelet runs, so a victim with a grace period would never go.
			pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
		}
		switch g, isWorkload := groupOf(object.Value); {
		case object.Value.GetAnnotations()[churnAnnotation] == "true":
			p.churn = append(p.churn, object)
		case isWorkload:
			// Either would keep the pod from the schedulers.
			g.template.Spec.NodeName, g.template.Spec.SchedulingGates = "", nil
			g.source, stated = object, stated+max(g.pods, 0)
			p.groups = append(p.groups, g)
		default:
			p.cluster = append(p.cluster, object)
		}
	}
	switch nodes := len(valuesOf[*v1.Node](p.cluster)); {
	case len(p.groups) == 0:
		return nil, errors.New("the files hold nothing to schedule: add a Deployment, ReplicaSet, StatefulSet, Job, CronJob or a Pod with no nodeName")
	case pods == 0 && (stated < 1 || stated > mostPods):
		return nil, fmt.Errorf("the files ask for %d pods, and a run takes from 1 to %d: change their replicas, or give --pods", stated, mostPods)
	case nodes > mostNodes:
		return nil, fmt.Errorf("the files hold %d nodes, and the limit is %d", nodes, mostNodes)
	}
	wanting := make([]int, len(p.groups))
	for i := range p.groups {
		wanting[i] = i
		if pods > 0 {
			p.groups[i].pods = (pods + len(p.groups) - 1 - i) / len(p.groups)
		}
	}
	for round := 0; len(wanting) > 0; round++ {
		wanting = slices.DeleteFunc(wanting, func(i int) bool { return p.groups[i].pods <= round })
		p.order = append(p.order, wanting...)
	}
	return p, nil
}

func valuesOf[T objectfile.Value](objects []objectfile.Object) (values []T) {
	for _, object := range objects {
		if value, ok := object.Value.(T); ok {
			values = append(values, value)
		}
	}
	return values
}

func groupOf(object objectfile.Value) (g group, isWorkload bool) {
	count := func(replicas *int32) int { return int(ptr.Deref(replicas, 1)) }
	switch o := object.(type) {
	case *appsv1.Deployment:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.ReplicaSet:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.StatefulSet:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas), claims: o.Spec.VolumeClaimTemplates}, true
	case *batchv1.Job:
		return group{template: o.Spec.Template, pods: count(o.Spec.Parallelism)}, true
	case *batchv1.CronJob:
		return group{template: o.Spec.JobTemplate.Spec.Template, pods: count(o.Spec.JobTemplate.Spec.Parallelism)}, true
	case *v1.Pod:
		return group{template: v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}, pods: 1}, o.Spec.NodeName == ""
	}
	return group{}, false
}

func namespaceOf(object metav1.Object) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}

// blame says which object an error is about.
func (g group) blame(err error) error {
	if err == nil {
		return nil
	}
	return &objectfile.Error{Position: g.source.Position, Err: err}
}

// needsOwnNodes reports whether the pods have a required term by hostname, which InterPodAffinityHostnameFastPath speeds up.
func (g group) needsOwnNodes() bool {
	apart := ptr.Deref(g.template.Spec.Affinity, v1.Affinity{}).PodAntiAffinity
	return apart != nil && slices.ContainsFunc(apart.RequiredDuringSchedulingIgnoredDuringExecution,
		func(term v1.PodAffinityTerm) bool { return term.TopologyKey == v1.LabelHostname })
}

// pod returns the i-th pod, as that scheduler gets it.
func (p *plan) pod(i int, s *Scheduler) *v1.Pod {
	g := p.groups[p.order[i]]
	pod := &v1.Pod{Spec: *g.template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf(podName, i), Namespace: namespaceOf(g.source.Value), OwnerReferences: g.owner, Annotations: g.template.Annotations,
		Labels: labels.Merge(g.template.Labels, labels.Set{measuredLabel: strconv.Itoa(p.order[i])}),
	}}
	pod.Spec.SchedulerName, pod.Spec.TerminationGracePeriodSeconds = s.schedulerName, new(int64(0))
	if s.isBerth() && g.source.Value.GetAnnotations()[hintsAnnotation] == "true" {
		pod.Spec.Tolerations, pod.Spec.NodeSelector = nil, nil
	}
	if _, isStateful := g.source.Value.(*appsv1.StatefulSet); isStateful {
		pod.Labels[appsv1.StatefulSetPodNameLabel], pod.Labels[appsv1.PodIndexLabel] = pod.Name, strconv.Itoa(i)
	}
	for _, claim := range g.claims {
		source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: claim.Name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}
