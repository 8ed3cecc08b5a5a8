package rollout

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// Scaler adds replicas to a workload that is in a scheduler's state, or copies of a pod.
type Scaler struct {
	scheduler *simulator.Scheduler
	creator   *workload.Creator
	maker     *workload.Maker
	undos     []simulator.Undo
}

// NewScaler returns a Scaler for any workload but a DaemonSet. Make a new one after anything else changes the state.
func NewScaler(s *simulator.Scheduler, object cluster.Object) *Scaler {
	c := &Scaler{scheduler: s}
	c.creator = workload.NewCreator(s.State, c.put)
	own := workload.PodsOf(s.State, object)
	if pod, isPod := object.(*v1.Pod); isPod {
		own = []*v1.Pod{pod}
	}
	c.maker = workload.NewMaker(s.State, object, workload.Prototype(s.State, object, own))
	return c
}

func (c *Scaler) put(object cluster.Object) { c.undos = append(c.undos, c.scheduler.Put(object)) }

// Add makes, admits and places one more pod. With no node, the pod is Pending in the state, or is marked as refused.
func (c *Scaler) Add() (*v1.Pod, string, simulator.Undo) {
	if c.scheduler.State.Find(c.maker.Controller) == nil && workload.IsMadeUp(c.maker.Controller) {
		c.put(c.maker.Controller)
	}
	pod, _ := c.creator.Create(c.maker.Next())
	node, unplace := c.scheduler.Place(pod)
	undos := append(c.undos, unplace)
	c.undos = nil
	return pod, node, func() {
		c.creator.Release(pod)
		for _, undo := range slices.Backward(undos) {
			undo()
		}
	}
}
