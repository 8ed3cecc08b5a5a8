package simulator

import (
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// Scaler returns a function that makes, admits and places one more pod of a workload, or a copy of a pod. The function returns
// the pod as it then stands in the state: bound, Pending, or marked as refused. It does not serve a DaemonSet.
func (s *Scheduler) Scaler(object cluster.Object) func() *v1.Pod {
	own := workload.PodsOf(s.State, object)
	if pod, isPod := object.(*v1.Pod); isPod {
		own = []*v1.Pod{pod}
	}
	maker := workload.NewMaker(s.State, object, workload.Prototype(s.State, object, own))
	if s.State.Find(maker.Controller) == nil && workload.IsMadeUp(maker.Controller) {
		s.Put(maker.Controller)
	}
	return func() *v1.Pod {
		pod := s.Create(maker.Next())
		s.Place(pod)
		return s.State.Find(pod).(*v1.Pod)
	}
}
