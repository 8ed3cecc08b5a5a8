package bench

import (
	"cmp"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
)

// manifestsName is the workload's name in the report.
const manifestsName = "manifests"

// manifests is the user's files, sorted into the pods to schedule and the cluster around them.
type manifests struct {
	groups []group
	// others is applied as it is. If it has nodes, none are generated.
	others []objectfile.Object
	nodes  int
}

func sortManifests(objects []objectfile.Object, pods int) (manifests, error) {
	var m manifests
	stated := 0
	for _, object := range objects {
		g, isWorkload := groupOf(object.Value)
		if !isWorkload {
			m.others = append(m.others, object)
			if _, isNode := object.Value.(*v1.Node); isNode {
				m.nodes++
			}
			continue
		}
		// Either would keep the pod from the schedulers.
		g.template.Spec.NodeName, g.template.Spec.SchedulingGates = "", nil
		g.position, g.namespace = object.Position, cmp.Or(object.Value.GetNamespace(), metav1.NamespaceDefault)
		m.groups = append(m.groups, g)
		stated += max(g.pods, 0)
	}
	switch {
	case len(m.groups) == 0:
		return m, errors.New("the files hold nothing to schedule: add a Deployment, ReplicaSet, StatefulSet, Job, CronJob or a Pod with no nodeName")
	case pods == 0 && (stated < 1 || stated > mostPods):
		return m, fmt.Errorf("the files ask for %d pods, and a run takes from 1 to %d: change their replicas, or give --pods", stated, mostPods)
	case m.nodes > mostNodes:
		return m, fmt.Errorf("the files hold %d nodes, and the limit is %d", m.nodes, mostNodes)
	}
	return m, nil
}

// groupOf has a ReplicaSet stand in for any owner that a scheduler spreads by. No provisioner runs, so a StatefulSet's
// pods get none of its claims.
func groupOf(object objectfile.Value) (g group, isWorkload bool) {
	count := func(replicas *int32) int { return int(ptr.Deref(replicas, 1)) }
	switch o := object.(type) {
	case *appsv1.Deployment:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.ReplicaSet:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.StatefulSet:
		template := *o.Spec.Template.DeepCopy()
		for _, claim := range o.Spec.VolumeClaimTemplates {
			template.Spec.Volumes = append(template.Spec.Volumes, v1.Volume{Name: claim.Name, VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}})
		}
		return group{template: template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *batchv1.Job:
		return group{template: o.Spec.Template, pods: count(o.Spec.Parallelism)}, true
	case *batchv1.CronJob:
		return group{template: o.Spec.JobTemplate.Spec.Template, pods: count(o.Spec.JobTemplate.Spec.Parallelism)}, true
	case *v1.Pod:
		template := v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: o.Labels, Annotations: o.Annotations}, Spec: o.Spec}
		return group{template: template, pods: 1}, o.Spec.NodeName == ""
	default:
		return group{}, false
	}
}

func (m manifests) plan(nodes int, opts Options) plan {
	p := plan{name: manifestsName, groups: m.groups}
	if m.nodes == 0 {
		p.layout = layout{nodes: nodes, masters: zones, neighbours: opts.Neighbours}
	}
	if opts.Pods > 0 {
		p.share(opts.Pods)
	}
	return p
}
