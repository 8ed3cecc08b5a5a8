// Package admit does to a new or changed object what the API server would, with Kubernetes' own admission plugins and
// validation. It runs no webhook.
package admit

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
	corevalidation "k8s.io/kubernetes/pkg/apis/core/validation"
	systempriorities "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	"k8s.io/kubernetes/plugin/pkg/admission/priority"
	"k8s.io/kubernetes/plugin/pkg/admission/runtimeclass"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Rule is a part of the API server that can refuse a pod.
type Rule string

// The values of Rule. Most are the names of admission plugins.
const (
	Validation      Rule = "Validation"
	LimitRanger     Rule = "LimitRanger"
	ResourceQuota   Rule = "ResourceQuota"
	PodSecurity     Rule = "PodSecurity"
	RuntimeClass    Rule = "RuntimeClass"
	Priority        Rule = "Priority"
	PoolEnforcement Rule = "PoolEnforcement"
	// FailedCreate is a refusal that only the pod's controller has reported, such as a webhook's.
	FailedCreate Rule = "FailedCreate"
)

// Refusal is why the API server does not create a pod.
type Refusal struct {
	Rule Rule
	Text string
	// Object is the LimitRange, quota, namespace or pool that refuses, if one does.
	Object cluster.Object
	// Lacking is how much more a full quota would need to take the pod, and Usage is what the pod takes of it.
	Lacking, Usage v1.ResourceList
}

// Server admits pods to one state, and follows the state's changes.
type Server struct {
	// Provisioned holds the StorageClasses that have been taken to make a volume which every node can reach.
	Provisioned sets.Set[string]

	state *cluster.State
	// The rest is read from the state when it is first needed.
	quotas  map[string][]v1.ResourceQuota
	classes func() classPlugins
	pools   func() *enforcement
	// unclaimed holds the volumes that no claim has, by name.
	unclaimed map[string]*v1.PersistentVolume
}

// New returns a Server for a state. Make it before any pod is removed, so that the quotas' use can be told apart.
func New(state *cluster.State) *Server {
	settleQuotas(state)
	s := &Server{Provisioned: sets.New[string](), state: state, quotas: map[string][]v1.ResourceQuota{}, unclaimed: map[string]*v1.PersistentVolume{}}
	s.classes, s.pools = sync.OnceValue(s.newClassPlugins), sync.OnceValue(s.newEnforcement)
	for _, pv := range cluster.All[*v1.PersistentVolume](state) {
		s.observe(nil, pv)
	}
	state.Watch(s.observe)
	return s
}

func (s *Server) observe(before, after cluster.Object) {
	switch object := cmp.Or(after, before).(type) {
	case *v1.Pod:
		s.charge(before, quotamath.SubtractWithNonNegativeResult)
		s.charge(after, quotamath.Add)
	case *v1.ResourceQuota:
		delete(s.quotas, object.Namespace)
	case *v1.PersistentVolume:
		delete(s.unclaimed, object.Name)
		if after != nil && object.Status.Phase != v1.VolumeBound {
			s.unclaimed[object.Name] = object
		}
	case *schedulingv1.PriorityClass, *nodev1.RuntimeClass:
		s.classes = sync.OnceValue(s.newClassPlugins)
	case *v1alpha1.DedicatedPool:
		s.pools = sync.OnceValue(s.newEnforcement)
	}
}

// Prepare returns a copy of a new pod as it would be stored, and the first refusal that is not a quota's.
func (s *Server) Prepare(pod *v1.Pod) (*v1.Pod, *Refusal) {
	pod = pod.DeepCopy()
	namespace := cmp.Or(cluster.Get[*v1.Namespace](s.state, "", pod.Namespace), &v1.Namespace{})
	mergeLabelKeys(pod)
	pod.Spec.SchedulerName = s.SchedulerOf(pod)

	internal := convert(pod, coreconversion.Convert_v1_Pod_To_core_Pod)
	refusals := []*Refusal{validate(internal), s.applyLimitRanges(internal), s.applyClasses(internal)}
	pod.Spec = *convert(&internal.Spec, coreconversion.Convert_core_PodSpec_To_v1_PodSpec)
	refusals = append(refusals, checkSecurity(pod, namespace), s.enforcePools(pod, namespace))
	return pod, cmp.Or(refusals...)
}

// schedulingField matches the fields that bear on scheduling. People leave the rest, such as images, out of the files
// that they write for a question, and a snapshot redacts it.
var schedulingField = regexp.MustCompile(`\.(resources|affinity|topologySpreadConstraints|tolerations|nodeSelector|schedulingGates|hostPort|\w+ClassName)\b`)

func validate(pod *core.Pod) *Refusal {
	errs := corevalidation.ValidatePodCreate(pod, podOptions(pod))
	i := slices.IndexFunc(errs, func(err *field.Error) bool { return schedulingField.MatchString(err.Field) })
	if i < 0 {
		return nil
	}
	return &Refusal{Rule: Validation, Text: "the pod is not valid: " + errs[i].Error()}
}

func (s *Server) applyLimitRanges(pod *core.Pod) *Refusal {
	ranges := cluster.In[*v1.LimitRange](s.state, pod.Namespace)
	var first *Refusal
	refuse := func(limits *v1.LimitRange, format string, args ...any) {
		if first == nil {
			first = &Refusal{Rule: LimitRanger, Object: limits, Text: "LimitRange " + limits.Name + " " + fmt.Sprintf(format, args...)}
		}
	}
	for _, limits := range ranges {
		utilruntime.Must(limitranger.PodMutateLimitFunc(limits, pod)) // It returns no error.
		if invalid := validate(pod); invalid != nil {
			refuse(limits, "%s", describeDefault(pod, invalid))
		}
	}
	for _, limits := range ranges {
		if err := limitranger.PodValidateLimitFunc(limits, pod); err != nil {
			refuse(limits, "refuses it: %s", strings.Join(strings.Fields(strings.Trim(err.Error(), "[]")), " "))
		}
	}
	return first
}

// describeDefault says how a LimitRange's defaults have made a pod invalid.
func describeDefault(pod *core.Pod, invalid *Refusal) string {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, name := range []core.ResourceName{core.ResourceCPU, core.ResourceMemory, core.ResourceEphemeralStorage} {
			request := container.Resources.Requests[name]
			if limit, limited := container.Resources.Limits[name]; limited && limit.Cmp(request) < 0 {
				return fmt.Sprintf("gives container %s a default %s limit of %s, which is below its request of %s", container.Name, name, &limit, &request)
			}
		}
	}
	return "adds defaults, after which " + invalid.Text
}

var securityChecks = sync.OnceValue(func() policy.Evaluator {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	utilruntime.Must(err) // The default checks are valid.
	return evaluator
})

func checkSecurity(pod *v1.Pod, namespace *v1.Namespace) *Refusal {
	open := podsecurity.LevelVersion{Level: podsecurity.LevelPrivileged, Version: podsecurity.LatestVersion()}
	// As in the API server, a label that can't be parsed gives the strictest level.
	wanted, _ := podsecurity.PolicyToEvaluate(namespace.Labels, podsecurity.Policy{Enforce: open, Audit: open, Warn: open})
	if wanted.Enforce.Level == podsecurity.LevelPrivileged {
		return nil
	}
	result := policy.AggregateCheckResults(securityChecks().EvaluatePod(wanted.Enforce, &pod.ObjectMeta, &pod.Spec))
	if result.Allowed {
		return nil
	}
	return &Refusal{Rule: PodSecurity, Object: namespace, Text: fmt.Sprintf("namespace %s enforces the %s Pod Security Standard, which the pod breaks: %s",
		namespace.Name, wanted.Enforce.Level, result.ForbiddenDetail())}
}

// creation is the request that creates a pod, of either the internal or the versioned type.
func creation(pod kube.Object) admission.Attributes {
	return admission.NewAttributesRecord(pod, nil, v1.SchemeGroupVersion.WithKind("Pod"), pod.GetNamespace(), pod.GetName(),
		v1.SchemeGroupVersion.WithResource("pods"), "", admission.Create, nil, false, &user.DefaultInfo{})
}

func mutate(plugin admission.MutationInterface, pod *core.Pod) error {
	return plugin.Admit(context.Background(), creation(pod), nil)
}

// Cause returns the message of a refused request, less its opening words, which only name the object.
func Cause(message string) string {
	if _, cause, found := strings.Cut(message, " is forbidden: "); found {
		return cause
	}
	return strings.TrimPrefix(message, "Error creating: ")
}

// created is the type of the condition that marks a refused pod. No API server stores it.
const created v1.PodConditionType = "berth.dev/Created"

// MarkRefused records on a pod that it stands for one which the API server refuses.
func MarkRefused(pod *v1.Pod, refusal *Refusal) {
	pod.Status.Conditions = []v1.PodCondition{{Type: created, Status: v1.ConditionFalse, Reason: string(refusal.Rule), Message: refusal.Text}}
}

// RefusalOf returns the rule and the text that MarkRefused recorded, or nil.
func RefusalOf(pod *v1.Pod) *Refusal {
	if conditions := pod.Status.Conditions; len(conditions) == 1 && conditions[0].Type == created {
		return &Refusal{Rule: Rule(conditions[0].Reason), Text: conditions[0].Message}
	}
	return nil
}

// classPlugins is the admission plugins that look up a class which the pod names.
type classPlugins struct{ priority, runtime admission.MutationInterface }

// PriorityClasses returns the state's classes, and those that every cluster has.
func PriorityClasses(state *cluster.State) []*schedulingv1.PriorityClass {
	return slices.Concat(cluster.All[*schedulingv1.PriorityClass](state), systempriorities.SystemPriorityClasses())
}

func (s *Server) newClassPlugins() classPlugins {
	// The informers are never started, so they need no client. A store refuses only what has no metadata.
	factory := informers.NewSharedInformerFactory(nil, 0)
	for _, class := range PriorityClasses(s.state) {
		utilruntime.Must(factory.Scheduling().V1().PriorityClasses().Informer().GetStore().Add(class))
	}
	for _, class := range cluster.All[*nodev1.RuntimeClass](s.state) {
		utilruntime.Must(factory.Node().V1().RuntimeClasses().Informer().GetStore().Add(class))
	}
	priorities, runtimes := priority.NewPlugin(), runtimeclass.NewRuntimeClass()
	priorities.SetExternalKubeInformerFactory(factory)
	runtimes.SetExternalKubeInformerFactory(factory)
	return classPlugins{priorities, runtimes}
}

func (s *Server) applyClasses(pod *core.Pod) *Refusal {
	if refusal := s.applyPriority(pod); refusal != nil {
		return refusal
	}
	return s.applyRuntime(pod)
}

// applyPriority believes a priority that the pod has, since files often leave its class out.
func (s *Server) applyPriority(pod *core.Pod) *Refusal {
	if pod.Spec.Priority != nil {
		return nil
	}
	name := pod.Spec.PriorityClassName
	if name != "" && !slices.ContainsFunc(PriorityClasses(s.state), func(class *schedulingv1.PriorityClass) bool { return class.Name == name }) {
		user, exists := s.unseenClass("priorityclasses.scheduling.k8s.io", func(spec *v1.PodSpec) bool { return spec.PriorityClassName == name })
		if !exists {
			return &Refusal{Rule: Priority, Text: "PriorityClass " + name + " does not exist"}
		}
		pod.Spec.Priority = user.Priority
		return nil
	}
	if err := mutate(s.classes().priority, pod); err != nil {
		return &Refusal{Rule: Priority, Text: Cause(err.Error())}
	}
	return nil
}

func (s *Server) applyRuntime(pod *core.Pod) *Refusal {
	name := ptr.Deref(pod.Spec.RuntimeClassName, "")
	if name == "" {
		return nil
	}
	if cluster.Get[*nodev1.RuntimeClass](s.state, "", name) == nil {
		if _, exists := s.unseenClass("runtimeclasses.node.k8s.io", func(spec *v1.PodSpec) bool { return ptr.Deref(spec.RuntimeClassName, "") == name }); !exists {
			return &Refusal{Rule: RuntimeClass, Text: "RuntimeClass " + name + " does not exist"}
		}
		return nil
	}
	if err := mutate(s.classes().runtime, pod); err != nil {
		return &Refusal{Rule: RuntimeClass, Text: "the pod disagrees with RuntimeClass " + name + ": " + Cause(err.Error())}
	}
	return nil
}

// unseenClass reports whether a class that the state lacks may exist all the same: RBAC hides it, or files leave it out
// and hold a stored pod that names it. It returns the spec of that pod, or an empty one.
func (s *Server) unseenClass(resource string, names func(*v1.PodSpec) bool) (*v1.PodSpec, bool) {
	hidden := s.state.Hides(resource)
	if s.state.Observed && !hidden {
		return nil, false
	}
	if users := cluster.Where(s.state, func(pod *v1.Pod) bool { return !cluster.IsDraft(pod) && names(&pod.Spec) }); len(users) > 0 {
		return &users[0].Spec, true
	}
	return &v1.PodSpec{}, hidden
}

// keyedSelector is a selector, and the keys whose values on the pod are to be merged into it.
type keyedSelector struct {
	selector *metav1.LabelSelector
	keys     []string
	operator metav1.LabelSelectorOperator
}

func keyedSelectors(spec *v1.PodSpec) []keyedSelector {
	var all []keyedSelector
	add := func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		if selector != nil && len(keys) > 0 {
			all = append(all, keyedSelector{selector, keys, operator})
		}
	}
	addTerms := func(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
		terms := slices.Clone(required)
		for _, weighted := range preferred {
			terms = append(terms, weighted.PodAffinityTerm)
		}
		for _, term := range terms {
			add(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
			add(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
	}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil {
		addTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		addTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		add(constraint.LabelSelector, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	return all
}

// UsesLabelKeys reports whether the API server merges any of a pod's labels into its selectors.
func UsesLabelKeys(spec *v1.PodSpec) bool { return len(keyedSelectors(spec)) > 0 }

func (k keyedSelector) requirements(labels map[string]string) []metav1.LabelSelectorRequirement {
	var all []metav1.LabelSelectorRequirement
	for _, key := range k.keys {
		if value, has := labels[key]; has {
			all = append(all, metav1.LabelSelectorRequirement{Key: key, Operator: k.operator, Values: []string{value}})
		}
	}
	return all
}

// mergeLabelKeys stands in for the pod registry's PrepareForCreate, whose package would bring in the API server's storage.
func mergeLabelKeys(pod *v1.Pod) {
	UnmergeLabelKeys(pod)
	for _, keyed := range keyedSelectors(&pod.Spec) {
		keyed.selector.MatchExpressions = append(keyed.selector.MatchExpressions, keyed.requirements(pod.Labels)...)
	}
}

// UnmergeLabelKeys takes out of a stored pod's selectors what matchLabelKeys and mismatchLabelKeys put there. The API
// server refuses a new pod that has both.
func UnmergeLabelKeys(pod *v1.Pod) {
	for _, keyed := range keyedSelectors(&pod.Spec) {
		for _, merged := range keyed.requirements(pod.Labels) {
			keyed.selector.MatchExpressions = slices.DeleteFunc(keyed.selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
				return equality.Semantic.DeepEqual(r, merged)
			})
		}
	}
}
