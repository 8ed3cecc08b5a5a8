package property

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

// Another pod's anti-affinity, a nomination and a usage sample each open or close a node, and leave its generation as it
// was. Whatever a batch remembers, a pod must get a node that fits, in the tier that it would get alone.
func TestBatchesSurviveInputsThatGoStale(t *testing.T) {
	const workers, masters = 6, 4
	outcomes, before := map[string]int{}, kit.Batched(t)
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 2))
		batched, alone := kit.New(t, kit.Options{}), kit.New(t, kit.Options{Unbatched: true})
		put := func(object runtime.Object) {
			batched.Put(object)
			alone.Put(object)
		}
		var nodes []string
		for i := range workers + masters {
			node := kit.Node(fmt.Sprint("worker-", i), "2", "8Gi")
			if i >= workers {
				node = kit.Master(fmt.Sprint("master-", i), "4", "16Gi")
			}
			put(node.Label(v1.LabelTopologyZone, fmt.Sprint("z", i%3)).Obj())
			nodes = append(nodes, node.GetName())
		}
		var bound, nominated []*v1.Pod
		for step := range 400 {
			name, node := fmt.Sprint("p", step), nodes[random.IntN(len(nodes))]
			switch roll := random.IntN(100); {
			case roll < 3:
				bound = append(bound, kit.Pod(name, "", "").Node(node).
					PodAntiAffinityExists("noisy", v1.LabelTopologyZone, st.PodAntiAffinityWithRequiredReq).Obj())
				put(bound[len(bound)-1])
			case roll < 13:
				nominated = append(nominated, kit.Pod(name, "2", "").Obj())
				for _, c := range []*kit.Cluster{batched, alone} {
					c.Nominate(nominated[len(nominated)-1], node)
					if len(nominated) > 2 {
						endNomination(c, nominated[len(nominated)-3], step%2 == 0)
					}
				}
			case roll < 25:
				put(kit.Usage(nodes[workers+random.IntN(masters)], []string{"100m", "4"}[random.IntN(2)], "1Gi", 0))
			case roll < 55 && len(bound) > 0:
				batched.Remove(bound[0])
				alone.Remove(bound[0])
				bound = bound[1:]
			default:
				pod := kit.Pod(name, "1", "256Mi").Label([]string{"noisy", "quiet"}[random.IntN(2)], "yes").Obj()
				got, want := batched.Try(pod).Node, alone.Try(pod).Node
				tier, _, _ := strings.Cut(want, "-")
				outcomes[tier]++
				if !strings.HasPrefix(got, tier) || (got == "") != (want == "") {
					t.Fatalf("seed %d, step %d: went to %q in a batch, and to %q alone", seed, step, got, want)
				}
				if got == "" {
					continue
				}
				if status := alone.Filter(pod, got); !status.IsSuccess() {
					t.Fatalf("seed %d, step %d: went to %s in a batch, which refuses it: %v", seed, step, got, status)
				}
				pod.Spec.NodeName = got
				bound = append(bound, pod)
				put(pod)
			}
		}
	}
	if batched := kit.Batched(t) - before; batched < 300 || min(outcomes["worker"], outcomes["master"], outcomes[""]) < 50 {
		t.Errorf("only %v pods were batched, with the outcomes %v", batched, outcomes)
	}
}

// endNomination ends one in either of the ways that the scheduler does: in a new cycle of the pod, of which the informer
// has heard nothing yet, or on the informer's word.
func endNomination(c *kit.Cluster, pod *v1.Pod, inACycle bool) {
	c.SchedulingQueue.Delete(klog.FromContext(c.Ctx), pod)
	if inACycle {
		pod = pod.DeepCopy()
		pod.Status.NominatedNodeName = "worker-0"
		c.Try(pod)
	} else {
		c.Nominate(pod, "")
	}
}
