package integration

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

// No kubelet runs here, so an evicted pod stays terminating until the test deletes it.
func TestLending(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Options{PoolCRD: true, APIServerFlags: []string{"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"}})
	if err := box.Apply(t.Context(), kit.Team("search"), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 1000}); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		name string
		run  func(*cluster)
	}{
		{"a member takes its room back, and keeps it", memberReclaims},
		{"a burst evicts no more than it needs", burstReclaims},
		{"a burst keeps to a budget, and follows it", burstKeepsBudget},
		{"new terms free a waiting member", termsArrive},
		{"borrowers that can't be evicted hold no member up, and it preempts no one", evictionRefused},
		{"evictions that get no answer hold no other pod up", evictionHangs},
		{"a borrower that keeps coming back is evicted twice at most", borrowerReturns},
	} {
		t.Run(tc.name, func(t *testing.T) { tc.run(connect(t, box.Config)) })
	}
}

func lentNode(name string) *v1.Node { return kit.Node(name, "4", "8Gi").Label("pool", "search").Obj() }

func borrowerOn(node, name, cpu string) *st.PodWrapper {
	return kit.Pod(name, cpu, "").Node(node).Label("app", "build").Phase(v1.PodRunning).Condition(v1.PodReady, v1.ConditionTrue, "").TerminationGracePeriodSeconds(30)
}

func (c *cluster) fill(node string) []*v1.Pod {
	pods := make([]*v1.Pod, 4)
	for i := range pods {
		pods[i] = borrowerOn(node, fmt.Sprint("on-", node, "-", i), "1").Obj()
		c.create(pods[i])
	}
	return pods
}

func (c *cluster) members(count int) []*v1.Pod {
	pods := make([]*v1.Pod, count)
	for i := range pods {
		pods[i] = kit.Pod(fmt.Sprint("member-", i), "1", "").Namespace("search").Obj()
		c.create(pods[i])
	}
	return pods
}

// current returns those of the pods that exist and now pass the test.
func (c *cluster) current(pods []*v1.Pod, test func(*v1.Pod) bool) []*v1.Pod {
	var passed []*v1.Pod
	for _, pod := range pods {
		stored := &v1.Pod{}
		err := c.objects.Get(c.Context(), client.ObjectKeyFromObject(pod), stored)
		expect.Must(c, client.IgnoreNotFound(err))
		if err == nil && test(stored) {
			passed = append(passed, stored)
		}
	}
	return passed
}

func terminating(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil }
func nominated(pod *v1.Pod) bool   { return pod.Status.NominatedNodeName != "" }

// finishEvictions waits for so many of the pods to be terminating, and ends them as a kubelet would.
func (c *cluster) finishEvictions(pods []*v1.Pod, count int) {
	c.Helper()
	c.eventually(func() bool { return len(c.current(pods, terminating)) >= count }, fmt.Sprint(count, " evictions"))
	for _, pod := range c.current(pods, terminating)[:count] {
		c.delete(pod)
	}
}

func (c *cluster) expectRunning(pods []*v1.Pod, want int) {
	c.Helper()
	if got := len(c.current(pods, func(pod *v1.Pod) bool { return !terminating(pod) })); got != want {
		c.Errorf("%d borrowers are left, want %d", got, want)
	}
}

func memberReclaims(c *cluster) {
	hog, urgent := borrowerOn("s", "hog", "4").Obj(), kit.Pod("urgent", "3", "").Obj()
	hog.Spec.PriorityClassName, urgent.Spec.PriorityClassName = "high", "high"
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("s"), kit.Node("w", "2", "8Gi").Obj(), hog)
	c.startBerth(c.config)
	member := c.submitToWait(kit.Pod("member", "2", "").Namespace("search").Obj(), "reclaiming room")
	if len(c.current([]*v1.Pod{member}, nominated)) == 0 {
		c.Error("the member is not nominated")
	}
	c.eventually(func() bool {
		events, err := c.typed.EventsV1().Events("default").List(c.Context(), metav1.ListOptions{FieldSelector: "reason=Reclaimed,regarding.name=hog"})
		return err == nil && len(events.Items) == 1 && strings.Contains(events.Items[0].Note, "dedicated pool search")
	}, "the borrower's event")
	victim := c.current([]*v1.Pod{hog}, terminating)[0]
	if _, condition := podutil.GetPodCondition(&victim.Status, v1.DisruptionTarget); condition == nil || *victim.DeletionGracePeriodSeconds != 30 {
		c.Errorf("the borrower has %d s to go, and the condition %v", *victim.DeletionGracePeriodSeconds, condition)
	}

	c.submitToWait(urgent, "member is waiting")
	c.delete(hog)
	c.expectOn(member, "s")
	c.expect([]*v1.Pod{urgent}, "2 Insufficient cpu")
}

func burstReclaims(c *cluster) {
	large := borrowerOn("c", "large", "4").Obj()
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("a"), lentNode("b"), lentNode("c"), kit.Node("w", "64", "8Gi").Obj(), large)
	borrowers, members := slices.Concat(c.fill("a"), c.fill("b"), []*v1.Pod{large}), c.members(11)
	c.startBerth(c.config)
	c.eventually(func() bool { return len(c.current(members, nominated)) == len(members) }, "every member to be nominated")
	// Eight small borrowers make room for one member each, and the large one for the other three.
	c.finishEvictions(borrowers, 9)
	c.eventually(func() bool {
		return len(c.current(members, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" && pod.Spec.NodeName != "w" })) == len(members)
	}, "every member to be in the pool")

	// One CPU is left over, which the next member has without evicting anyone.
	c.submit(kit.Pod("last", "1", "").Namespace("search").Obj(), "c")
}

func burstKeepsBudget(c *cluster) {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "builds", Namespace: "default"}, Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "build"}}, MaxUnavailable: new(intstr.FromInt32(2)),
	}}
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("s"), budget)
	c.patchStatus(budget, `{"status": {"observedGeneration": 1, "disruptionsAllowed": 2}}`)
	borrowers, members := c.fill("s"), c.members(4)
	c.startBerth(c.config)
	c.finishEvictions(borrowers, 2)
	c.expect(members, "Insufficient cpu", "s", "s")
	c.expectRunning(borrowers, 2)

	c.patchStatus(budget, `{"status": {"disruptionsAllowed": 1}}`)
	c.finishEvictions(borrowers, 1)
	c.expect(members, "Insufficient cpu", "s", "s", "s")
	c.expectRunning(borrowers, 1)
}

func termsArrive(c *cluster) {
	pool := kit.Pool("search", "", v1alpha1.OutsidersLastResort)
	c.create(pool, lentNode("s"))
	borrowers, members := c.fill("s"), c.members(1)
	c.startBerth(c.config)
	c.expect(members, "Insufficient cpu")
	c.patch(pool, `{"spec": {"lending": {}}}`)
	c.finishEvictions(borrowers, 1)
	c.expect(members, "", "s")
	c.expectRunning(borrowers, 3)
}

func evictionRefused(c *cluster) {
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("a"), lentNode("b"), kit.Node("w", "2", "8Gi").Obj())
	borrowers := slices.Concat(c.fill("a"), c.fill("b"))
	paths, front := c.behindProxy()
	paths.Handle(podPath+"/eviction", failing(http.StatusForbidden))
	c.startBerth(front)
	member := kit.Pod("member", "1", "").Namespace("search").Obj()
	member.Spec.PriorityClassName = "high"
	if c.stored(c.submit(member, "w")).Annotations[v1.PodDeletionCost] != "-100" {
		c.Error("the member was bound with no deletion cost")
	}
	c.expectEvent(member, "ReclaimFailed", "could not be evicted")
	for _, pod := range c.current(borrowers, func(pod *v1.Pod) bool { return terminating(pod) || len(pod.Status.Conditions) > 1 }) {
		c.Errorf("%s was disturbed: %v", pod.Name, pod.Status.Conditions)
	}
}

// borrowerReturns plays an operator that puts its pod back on the node, and restarts the scheduler each time.
func borrowerReturns(c *cluster) {
	hog := borrowerOn("s", "hog-0", "4").Obj()
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("s"), kit.Node("w", "2", "8Gi").Obj(), hog)
	members := c.members(1)
	for i := range 2 {
		stop := c.startStoppable(c.config)
		c.eventually(func() bool { return terminating(c.stored(hog)) }, "an eviction")
		stop()
		c.delete(hog)
		hog = borrowerOn("s", fmt.Sprint("hog-", i+1), "4").Obj()
		c.create(hog)
	}
	c.startBerth(c.config)
	c.expect(members, "", "w")
	c.expectRunning([]*v1.Pod{hog}, 1)
}

var podPath = "/api/v1/namespaces/default/pods/{name}"

// evictionHangs answers no eviction until a bystander has been bound, so it would not be if the scheduling loop waited.
func evictionHangs(c *cluster) {
	asked := make(chan string, 100)
	var answered atomic.Int64
	paths, front := c.behindProxy()
	paths.HandleFunc("POST /api/v1/namespaces/default/pods/{name}/eviction", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Until then the server would not notice the client leave.
		asked <- r.URL.Query().Get("dryRun")
		<-r.Context().Done()
		answered.Add(1)
	})
	c.create(kit.Lender("search", v1alpha1.Lending{}), lentNode("s"), kit.Node("w", "500m", "8Gi").Obj())
	c.fill("s")
	c.startBerth(front)
	c.members(2)
	for range 2 {
		if dryRun := <-asked; dryRun != metav1.DryRunAll {
			c.Errorf("the first eviction's URL has dryRun=%q, so a webhook would take it for a real one", dryRun)
		}
	}
	c.submit(kit.Pod("bystander", "100m", "").Obj(), "w")
	if answered.Load() > 0 {
		c.Error("the bystander was bound only after an eviction had timed out")
	}
}
