package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// bindingGate lets the first 300 bindings pass and holds the rest, so that a test acts in mid-burst on a machine of any speed.
type bindingGate struct {
	arrived atomic.Int32
	open    chan struct{}
}

const damPasses, damHolds = 300, 100

func (d *bindingGate) onBinding(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if d.arrived.Add(1) > damPasses {
		select {
		case <-d.open:
		case <-r.Context().Done():
			return
		}
	}
	next.ServeHTTP(w, r)
}

func (d *bindingGate) awaitFull(t *testing.T) {
	t.Helper()
	expect.Eventually(t, func() error {
		if got, want := d.arrived.Load(), int32(damPasses+damHolds); got < want {
			return fmt.Errorf("%d bindings have arrived, want %d", got, want)
		}
		return nil
	})
}

func TestLeaderKilledInMidBurst(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		b, d := newBurst(t, c, "scheduler: {replicas: 2}"), &bindingGate{open: make(chan struct{})}
		leader := c.StartScheduler(t, c.StartProxy(t, d.onBinding).Flag)
		expect.Eventually(t, func() error {
			if !leader.Leads(t) {
				return errors.New("the first replica does not lead")
			}
			return nil
		})
		standby := c.StartScheduler(t)

		b.create(t, 0, burstPods)
		d.awaitFull(t)
		if placed := standby.Metrics(t).Sum("berth_placements_total"); placed > 0 || standby.Leads(t) {
			t.Fatalf("the standby is active, and has placed %v pods", placed)
		}
		// The leader dies with these bindings on the wire.
		close(d.open)
		leader.Kill()

		b.awaitOutcome(t, func() {})
		if placed := standby.Metrics(t).Sum("berth_placements_total"); placed == 0 || !standby.Leads(t) {
			t.Errorf("the standby has not taken over: it has placed %v pods", placed)
		}
		standby.CheckNothingForbidden(t)
	})
}

func TestAPIServerRestartsInMidBurst(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		b := newBurst(t, c, "")
		scheduler := c.StartScheduler(t)
		b.create(t, 0, burstPods/2)
		expect.Eventually(t, func() error {
			if placed := scheduler.Metrics(t).Sum("berth_placements_total"); placed < 100 {
				return fmt.Errorf("%v pods are placed", placed)
			}
			return nil
		})
		b.create(t, burstPods/2, burstPods)
		expect.Must(t, c.RestartAPIServer(t.Context()))

		b.awaitOutcome(t, func() {
			// A leader that can't renew its lease for ten seconds must exit, and its kubelet then starts it again.
			if _, exited := scheduler.Exited(); exited {
				expect.Must(t, scheduler.Logged("Leaderelection lost"))
				t.Log("the outage outlasted the lease")
				scheduler = c.StartScheduler(t)
			}
		})
		expect.Eventually(t, func() error { return scheduler.Ready(t.Context()) })
	})
}

// bindingFailures are the ways a binding goes wrong. In the last two it takes effect and the scheduler is not told.
var bindingFailures = []harness.BindingFunc{
	func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) },
	func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusInternalServerError)
	},
	func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
	func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	},
	func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	},
}

func TestBindingsFailAtRandom(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		b := newBurst(t, c, "")
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		proxy := c.StartProxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			mu.Lock()
			choice := random.IntN(4 * len(bindingFailures))
			mu.Unlock()
			if choice < len(bindingFailures) {
				bindingFailures[choice](w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
		scheduler := c.StartScheduler(t, proxy.Flag)
		b.create(t, 0, burstPods)
		b.awaitOutcome(t, func() {})

		metrics := scheduler.Metrics(t)
		if metrics.Sum("scheduler_schedule_attempts_total", "result", "error") == 0 {
			t.Error("the scheduler saw no binding fail")
		}
		// This scheduler has met everything that an alert is about, so each of their series exists.
		t.Run("the alerts name real series", func(t *testing.T) { checkAlertsMatch(t, "berth-scheduler", metrics) })
	})
}

func TestNodesAndPoolsDeletedInMidBurst(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		b, d := newBurst(t, c, ""), &bindingGate{open: make(chan struct{})}
		scheduler := c.StartScheduler(t, c.StartProxy(t, d.onBinding).Flag)
		b.create(t, 0, burstPods)
		d.awaitFull(t)

		old, err := c.Client.CoreV1().Nodes().Get(t.Context(), "worker-0", metav1.GetOptions{})
		expect.Must(t, err)
		for _, node := range []string{"master-1", "worker-0", "worker-1", "worker-2", "search-0"} {
			expect.Must(t, c.Client.CoreV1().Nodes().Delete(t.Context(), node, metav1.DeleteOptions{}))
			b.rooms[node].gone = true
		}
		// One comes back under its old name and range, while bindings to it are still on their way.
		recycled := workerNode("worker-0", "8", nil)
		recycled.Spec.PodCIDRs = old.Spec.PodCIDRs
		c.Create(t, recycled)
		b.rooms[recycled.Name].gone = false
		// The pods that wait must now be given the room that this pool kept from them.
		mustKubectl(t, c, "", "delete", "dedicatedpool", "batch")
		for i := range 3 {
			b.rooms[fmt.Sprint("batch-", i)].owner = ""
		}
		close(d.open)

		b.awaitOutcome(t, func() {})
		if got := len(scheduler.Metrics(t)["berth_control_plane_headroom_left_cpu_cores"]); got != 2 {
			t.Errorf("headroom is reported for %d masters, want the 2 that are left", got)
		}
		scheduler.CheckNothingForbidden(t)
	})
}
