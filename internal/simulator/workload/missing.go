package workload

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	jobutil "k8s.io/kubernetes/pkg/controller/job/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// ReasonFailedCreate is the reason of the event by which a controller reports that its pod was refused.
const ReasonFailedCreate = "FailedCreate"

// AddMissing adds to an admitted state the pods that workloads should have and don't. It covers the workloads that are
// named or, with none, all of them.
//
// A workload with no pods gets them all. One that is only short of some gets those that the API server refuses: the
// others are on their way, or were left out of the files.
func AddMissing(state *cluster.State, named []cluster.Object) {
	m := &missing{state: state, pods: map[types.UID][]*v1.Pod{}, creator: NewCreator(state)}
	for _, pod := range cluster.Where(state, func(pod *v1.Pod) bool { return len(pod.OwnerReferences) > 0 && !podutil.IsPodTerminal(pod) }) {
		if controller, owner := Controller(state, pod), Owner(state, pod); controller != nil {
			for _, uid := range slices.Compact([]types.UID{controller.GetUID(), owner.GetUID()}) {
				m.pods[uid] = append(m.pods[uid], pod)
			}
		}
	}
	m.events = cluster.Where(state, func(event *v1.Event) bool { return event.Reason == ReasonFailedCreate })
	slices.SortStableFunc(m.events, func(a, b *v1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })

	for _, workload := range named {
		m.complete(workload, true)
	}
	if len(named) == 0 {
		for _, workload := range All(state) {
			if _, underDeployment := Controller(state, workload).(*appsv1.Deployment); !underDeployment && !IsMadeUp(workload) {
				m.complete(workload, false)
			}
		}
	}
	m.creator.note()
}

type missing struct {
	state   *cluster.State
	creator *Creator
	// pods holds the pods that have not ended, by the UID of each workload above them.
	pods map[types.UID][]*v1.Pod
	// events holds the FailedCreate events, newest first.
	events []*v1.Event
}

func (m *missing) complete(workload cluster.Object, named bool) {
	own, reported := m.pods[workload.GetUID()], sync.OnceValue(func() string { return m.reported(workload) })
	_, isCronJob := workload.(*batchv1.CronJob)
	// A CronJob is between runs for most of the time, and a status counts the pods that files leave out.
	asked := named || cluster.IsDraft(workload)
	whole := len(own) == 0 && (asked || (!isCronJob && !hasHadPods(workload)))
	// Where pods can't be seen, only a report shows that some are missing.
	unseen := !cluster.IsDraft(workload) && len(own) == 0 && m.state.Hides("pods", "replicasets.apps")
	if workload.GetDeletionTimestamp() != nil || IsFinished(workload) || (unseen && reported() == "") {
		return
	}
	count := Replicas(workload)
	if !whole {
		count = m.shortfall(workload, own, func() bool { return reported() != "" })
	}
	pods, err := m.podsFor(workload, count, own)
	switch {
	case err != nil && (asked || count > 0):
		m.state.Notef("%v, so it is left out", err)
	case whole && len(pods) == 0 && asked:
		noteNoPods(m.state, workload)
	}

	var admitted []*v1.Pod
	for _, draft := range pods {
		if pod := m.creator.Create(draft); RefusalOf(pod) == nil {
			admitted = append(admitted, pod)
		}
	}
	for _, pod := range admitted {
		switch {
		case len(admitted) == len(pods) && reported() != "":
			m.state.Put(marked(new(*pod), &admit.Refusal{Rule: admit.FailedCreate, Text: "its controller reports: " + reported()}))
		case !whole:
			m.state.Remove(pod)
		case !cluster.IsDraft(workload):
			m.state.Notef("%s has no pods, so these are made from its template", cluster.Ref(workload))
		}
	}
}

// podsFor spares the many workloads that are in order the work of a Maker.
func (m *missing) podsFor(workload cluster.Object, count int, own []*v1.Pod) ([]*v1.Pod, error) {
	if set, isSet := workload.(*appsv1.DaemonSet); isSet {
		if desired := int(set.Status.DesiredNumberScheduled); desired > 0 && len(own) >= desired {
			return nil, nil
		}
	} else if count == 0 {
		return nil, nil
	}
	return missingPods(m.state, workload, count, own)
}

// shortfall returns how many pods the controller of a workload that has started is trying to create.
func (m *missing) shortfall(workload cluster.Object, own []*v1.Pod, failing func() bool) int {
	live := slices.DeleteFunc(slices.Clone(own), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
	short := max(Replicas(workload)-len(live), 0)
	switch w := workload.(type) {
	case *batchv1.CronJob:
		// Its Jobs answer for themselves.
		if !failing() || len(w.Status.Active) > 0 {
			return 0
		}
	case *appsv1.Deployment:
		if short == 0 && int(w.Status.UpdatedReplicas) == Replicas(w) {
			return 0
		}
		if current := RevisionsOf(m.state, w).current; current != nil {
			return m.shortfall(current, m.pods[current.UID], failing)
		}
		if !failing() {
			return 0
		}
	case *appsv1.ReplicaSet:
		return min(short, max(Replicas(w)-int(w.Status.Replicas), 0))
	case *appsv1.StatefulSet:
		short = min(short, max(Replicas(w)-max(len(own), int(w.Status.Replicas)), 0))
		if w.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
			break
		}
		if slices.ContainsFunc(own, Waiting) {
			return 0
		}
		return min(short, 1)
	}
	return short
}

// hasHadPods reports whether a workload's status shows any pod.
func hasHadPods(workload cluster.Object) bool {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return w.Status.Replicas > 0
	case *appsv1.ReplicaSet:
		return w.Status.Replicas > 0
	case *v1.ReplicationController:
		return w.Status.Replicas > 0
	case *appsv1.StatefulSet:
		return w.Status.Replicas > 0
	case *appsv1.DaemonSet:
		return w.Status.CurrentNumberScheduled > 0
	case *batchv1.Job:
		return w.Status.Active+w.Status.Succeeded+w.Status.Failed > 0
	}
	return false
}

// IsFinished reports whether the workload is a Job that has ended.
func IsFinished(workload cluster.Object) bool {
	job, isJob := workload.(*batchv1.Job)
	return isJob && jobutil.IsJobFinished(job)
}

// reported returns the API server's last refusal of the workload's pods, as its controller recorded it, or "".
func (m *missing) reported(workload cluster.Object) string {
	subject := workload
	if deployment, isDeployment := workload.(*appsv1.Deployment); isDeployment {
		// The condition outlasts the events, which are kept for an hour.
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
				return admit.Cause(condition.Message)
			}
		}
		if len(m.events) == 0 {
			return ""
		}
		if current := RevisionsOf(m.state, deployment).current; current != nil {
			subject = current
		}
	}
	if set, isSet := subject.(*appsv1.ReplicaSet); isSet {
		for _, condition := range set.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == v1.ConditionTrue {
				return admit.Cause(condition.Message)
			}
		}
	}
	if i := slices.IndexFunc(m.events, func(event *v1.Event) bool { return m.concerns(event, subject) }); i >= 0 {
		return admit.Cause(m.events[i].Message)
	}
	return ""
}

func (m *missing) concerns(event *v1.Event, workload cluster.Object) bool {
	about := event.InvolvedObject
	if event.Namespace != workload.GetNamespace() {
		return false
	}
	if _, isDeployment := workload.(*appsv1.Deployment); isDeployment && about.Kind == "ReplicaSet" {
		// The files lack the ReplicaSet, whose name is the Deployment's and a hash.
		hash, prefixed := strings.CutPrefix(about.Name, workload.GetName()+"-")
		return prefixed && !strings.Contains(hash, "-") && cluster.Get[*appsv1.ReplicaSet](m.state, event.Namespace, about.Name) == nil
	}
	if cronJob, isCronJob := workload.(*batchv1.CronJob); isCronJob && cronJob.Status.LastScheduleTime != nil && event.LastTimestamp.Before(cronJob.Status.LastScheduleTime) {
		return false
	}
	sameUID := about.UID == "" || about.UID == workload.GetUID() || cluster.IsDraft(workload)
	return about.Kind == cluster.KindOf(workload).Name && about.Name == workload.GetName() && sameUID
}

// maxPods is the most pods that Kubernetes supports in a cluster.
const maxPods = 150_000

// maxBytes bounds the memory of the pods that are made, so that a command fits in 4 GiB.
const maxBytes = 1 << 30

// Expand adds to the state the pods that a workload's controller would start with. They have yet to go through Admit.
// A note says why a workload has none.
func Expand(state *cluster.State, workload cluster.Object) ([]*v1.Pod, error) {
	pods, err := missingPods(state, workload, Replicas(workload), nil)
	for _, pod := range pods {
		state.Put(pod)
	}
	if set, isSet := workload.(*appsv1.DaemonSet); err == nil && len(pods) == 0 && (!isSet || len(DaemonNodes(state, set)) == 0) {
		noteNoPods(state, workload)
	}
	return pods, err
}

// missingPods makes count pods, or for a DaemonSet one for each node that lacks it. They come from the template unless
// some of the workload's own are given.
func missingPods(state *cluster.State, workload cluster.Object, count int, own []*v1.Pod) ([]*v1.Pod, error) {
	var nodes []string
	set, isSet := workload.(*appsv1.DaemonSet)
	if isSet {
		nodes = nodesWithout(state, set)
		count = len(nodes)
	}
	switch template := Template(workload); {
	case count < 0 || count > maxPods:
		return nil, fmt.Errorf("%s asks for %d pods: it must be from 0 to %d, the most that a cluster holds", cluster.Ref(workload), count, maxPods)
	case state.PodsMade+count > maxPods:
		return nil, fmt.Errorf("with %s the workloads ask for %d pods: a cluster holds at most %d", cluster.Ref(workload), state.PodsMade+count, maxPods)
	case template == nil || len(template.Spec.Containers) == 0:
		return nil, fmt.Errorf("%s has no containers in its pod template", cluster.Ref(workload))
	}
	maker := NewMaker(state, workload, Prototype(state, workload, own))
	size := count * maker.podBytes()
	if state.BytesMade+size > maxBytes {
		return nil, fmt.Errorf("with the %d pods of %s and their claims, the workloads are over the limit of 1 GiB of memory: try %d or fewer",
			count, cluster.Ref(workload), (maxBytes-state.BytesMade)/maker.podBytes())
	}
	state.PodsMade, state.BytesMade = state.PodsMade+count, state.BytesMade+size
	if count > 0 {
		state.Put(maker.Controller)
	}
	pods := make([]*v1.Pod, count)
	for i := range pods {
		if isSet {
			pods[i] = maker.On(nodes[i])
		} else {
			pods[i] = maker.Next()
		}
	}
	return pods, nil
}

// Replicas returns how many pods a workload runs at once. It is 0 for a DaemonSet, which goes by nodes.
func Replicas(workload cluster.Object) int {
	count := func(replicas *int32) int { return int(ptr.Deref(replicas, 1)) }
	ofJob := func(spec *batchv1.JobSpec, succeeded int32) int {
		if ptr.Deref(spec.Suspend, false) {
			return 0
		}
		if spec.Completions == nil && succeeded == 0 {
			return count(spec.Parallelism)
		}
		return min(count(spec.Parallelism), max(int(ptr.Deref(spec.Completions, 0)-succeeded), 0))
	}
	if replicas := ReplicasField(workload); replicas != nil {
		return count(*replicas)
	}
	switch w := workload.(type) {
	case *batchv1.Job:
		return ofJob(&w.Spec, w.Status.Succeeded)
	case *batchv1.CronJob:
		if !ptr.Deref(w.Spec.Suspend, false) {
			return ofJob(&w.Spec.JobTemplate.Spec, 0)
		}
	}
	return 0
}

func noteNoPods(state *cluster.State, workload cluster.Object) {
	why := "it asks for none"
	switch w := workload.(type) {
	case *appsv1.DaemonSet:
		why = "no node matches its selector and tolerations"
		selector := labels.Set(w.Spec.Template.Spec.NodeSelector)
		if len(selector) > 0 && len(cluster.Where(state, func(node *v1.Node) bool { return selector.AsSelector().Matches(labels.Set(node.Labels)) })) == 0 {
			why = "no node matches its selector " + selector.String()
		}
	case *batchv1.Job:
		if ptr.Deref(w.Spec.Suspend, false) {
			why = "it is suspended"
		}
	case *batchv1.CronJob:
		if ptr.Deref(w.Spec.Suspend, false) || ptr.Deref(w.Spec.JobTemplate.Spec.Suspend, false) {
			why = "it is suspended"
		}
	}
	state.Notef("%s has no pods: %s", cluster.Ref(workload), why)
}

// DaemonNodes returns the names of the nodes that should run one of the set's pods.
func DaemonNodes(state *cluster.State, set *appsv1.DaemonSet) []string {
	return kube.Names(cluster.Where(state, func(node *v1.Node) bool { return rules.DaemonShouldRun(klog.Background(), set, node) }))
}

// nodesWithout is DaemonNodes less those that have a pod.
func nodesWithout(state *cluster.State, set *appsv1.DaemonSet) []string {
	return slices.DeleteFunc(DaemonNodes(state, set), sets.New(text.Map(PodsOf(state, set), DaemonNode)...).Has)
}

// DaemonNode returns the node that a DaemonSet's pod was made for, or "" for any other pod.
func DaemonNode(pod *v1.Pod) string {
	if rules.DaemonSetRef(pod) == nil {
		return ""
	}
	node, _ := daemonutil.GetTargetNodeName(pod) // With an error, it is empty.
	return node
}
