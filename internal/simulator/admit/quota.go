package admit

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	evaluators "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"

	"berth.dev/berth/internal/simulator/cluster"
)

// settledAnnotation marks a quota whose status.used leaves out the state's own pods.
const settledAnnotation = "berth.dev/settled"

var podEvaluator = evaluators.NewPodEvaluator(nil, clock.RealClock{})

// settleQuotas takes the use of the state's own pods out of each quota's status, so that a Server can count those pods as
// they come and go. A second call changes nothing.
func settleQuotas(state *cluster.State) {
	unsettled := cluster.Where(state, func(quota *v1.ResourceQuota) bool { return !metav1.HasAnnotation(quota.ObjectMeta, settledAnnotation) })
	for _, quota := range unsettled {
		pods := slices.DeleteFunc(cluster.In[*v1.Pod](state, quota.Namespace), func(pod *v1.Pod) bool { return !Exists(pod) })
		quota = quota.DeepCopy()
		metav1.SetMetaDataAnnotation(&quota.ObjectMeta, settledAnnotation, "")
		quota.Status.Hard = quota.Spec.Hard
		quota.Status.Used = quotamath.SubtractWithNonNegativeResult(quota.Status.Used, usageIn(quota, pods...))
		if state.Observed && !state.Hides("pods") {
			quota.Status.Used = nil // What is left over is only the status lagging behind.
		}
		state.Put(quota)
	}
}

// Exists reports whether the API server has a pod, as against one that a file asks it to create.
func Exists(pod *v1.Pod) bool {
	started := pod.Status.Phase != "" && pod.Status.Phase != v1.PodPending
	return RefusalOf(pod) == nil && (!cluster.IsDraft(pod) || pod.Spec.NodeName != "" || started || len(pod.Status.Conditions) > 0 ||
		!pod.CreationTimestamp.IsZero() || metav1.GetControllerOfNoCopy(pod) != nil)
}

func usageIn(quota *v1.ResourceQuota, pods ...*v1.Pod) v1.ResourceList {
	var total v1.ResourceList
	for _, pod := range pods {
		// The evaluator fails only on what is no pod, and on a scope that is not valid, which matches nothing.
		if matches, _ := podEvaluator.Matches(quota, pod); matches && RefusalOf(pod) == nil {
			usage, _ := podEvaluator.Usage(pod)
			total = quotamath.Add(total, usage)
		}
	}
	return quotamath.Mask(total, quotamath.ResourceNames(quota.Status.Hard))
}

// quotasOf returns a namespace's quotas with their present use.
func (s *Server) quotasOf(namespace string) []v1.ResourceQuota {
	if quotas, known := s.quotas[namespace]; known {
		return quotas
	}
	var quotas []v1.ResourceQuota
	var pods []*v1.Pod
	for i, stored := range cluster.In[*v1.ResourceQuota](s.state, namespace) {
		if i == 0 {
			pods = cluster.In[*v1.Pod](s.state, namespace)
		}
		quota := stored.DeepCopy()
		quota.Status.Hard = quota.Spec.Hard
		quota.Status.Used = quotamath.Add(quota.Status.Used, usageIn(quota, pods...))
		for name := range quota.Status.Hard {
			if _, counted := quota.Status.Used[name]; !counted {
				quota.Status.Used[name] = resource.Quantity{}
			}
		}
		quotas = append(quotas, *quota)
	}
	s.quotas[namespace] = quotas
	return quotas
}

// CheckQuotas returns the refusal of the first quota that has no room for one more such pod, or nil.
func (s *Server) CheckQuotas(pod *v1.Pod) *Refusal {
	pod = new(*pod)
	pod.Status.Conditions = nil // A pod that is marked as refused uses nothing.
	quotas := s.quotasOf(pod.Namespace)
	for i := range quotas {
		if _, err := resourcequota.CheckRequest(quotas[i:i+1], creation(pod), podEvaluator, nil); err != nil {
			return s.quotaRefusal(&quotas[i], pod, err)
		}
	}
	return nil
}

// charge adds a pod's use to the quotas that have been read, or takes it off. The pod may be nil.
func (s *Server) charge(object cluster.Object, apply func(used, usage v1.ResourceList) v1.ResourceList) {
	if pod, isPod := object.(*v1.Pod); isPod {
		quotas := s.quotas[pod.Namespace]
		for i := range quotas {
			quotas[i].Status.Used = apply(quotas[i].Status.Used, usageIn(&quotas[i], pod))
		}
	}
}

func (s *Server) quotaRefusal(quota *v1.ResourceQuota, pod *v1.Pod, err error) *Refusal {
	refusal := &Refusal{Rule: ResourceQuota, Object: s.state.Find(quota), Text: "ResourceQuota " + quota.Name}
	if unstated, found := strings.CutPrefix(Cause(err.Error()), "failed quota: "+quota.Name+": "); found {
		refusal.Text += " counts what the pod does not state, so it " + strings.ReplaceAll(unstated, " for: ", " for container ")
		return refusal
	}
	refusal.Usage = quotamath.RemoveZeros(usageIn(quota, pod))
	left := quotamath.SubtractWithNonNegativeResult(quota.Status.Hard, quota.Status.Used)
	total := quotamath.Mask(quotamath.Add(quota.Status.Used, refusal.Usage), quotamath.ResourceNames(refusal.Usage))
	refusal.Lacking = quotamath.RemoveZeros(quotamath.SubtractWithNonNegativeResult(total, quota.Status.Hard))
	var figures []string
	for _, name := range slices.Sorted(slices.Values(quotamath.ResourceNames(refusal.Lacking))) {
		figures = append(figures, fmt.Sprintf("%s: needs %s, with %s left of %s", name, new(refusal.Usage[name]), new(left[name]), new(quota.Status.Hard[name])))
	}
	if len(figures) == 0 {
		refusal.Text += " refuses it: " + Cause(err.Error())
	} else {
		refusal.Text += " has too little left: " + strings.Join(figures, "; ")
	}
	return refusal
}
