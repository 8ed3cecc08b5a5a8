package admit

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	"k8s.io/apiserver/pkg/authentication/user"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"

	"berth.dev/berth/internal/simulator/cluster"
)

// Resize returns why a LimitRange or a quota would refuse a pod's new resources, or nil.
func (s *Server) Resize(before, after *v1.Pod) error {
	var refusal *Refusal
	if len(limitRangesOf(s.state, after.Namespace)) > 0 {
		refusal = s.applyLimitRanges(convert(after.DeepCopy(), coreconversion.Convert_v1_Pod_To_core_Pod))
	}
	if refusal == nil {
		refusal = s.chargeGrowth(before, after)
	}
	if refusal != nil {
		return errors.New(refusal.Text)
	}
	return nil
}

// chargeGrowth holds only the change to the quotas, as the API server does for an update.
func (s *Server) chargeGrowth(before, after *v1.Pod) *Refusal {
	if cluster.Get[*v1.Pod](s.state, before.Namespace, before.Name) == nil {
		s.Charge(before) // Whether it could be created is not the question.
	}
	quotas := s.quotasOf(after.Namespace)
	before = new(*before)
	before.ResourceVersion = "1" // Without one, the update counts as a creation.
	update := admission.NewAttributesRecord(after, before, v1.SchemeGroupVersion.WithKind("Pod"), after.Namespace, after.Name,
		v1.SchemeGroupVersion.WithResource("pods"), "resize", admission.Update, nil, false, &user.DefaultInfo{})
	for i := range quotas {
		if _, err := resourcequota.CheckRequest(quotas[i:i+1], update, podEvaluator, nil); err != nil {
			return &Refusal{Text: "ResourceQuota " + quotas[i].Name + " refuses it: " + Cause(err.Error())}
		}
	}
	return nil
}
