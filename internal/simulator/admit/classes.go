package admit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/apis/core"
	systempriorities "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	"k8s.io/kubernetes/plugin/pkg/admission/priority"
	"k8s.io/kubernetes/plugin/pkg/admission/runtimeclass"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/simulator/cluster"
)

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
