package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// wantUnready waits until the readiness probe fails on a check, and the log names the cause.
func wantUnready(t *testing.T, scheduler *harness.Scheduler, check string, cause ...string) {
	t.Helper()
	expect.Eventually(t, func() error {
		err := scheduler.Ready(t.Context())
		if err == nil {
			return errors.New("/readyz passes")
		}
		if !strings.Contains(err.Error(), "[-]"+check+" failed") {
			return err
		}
		return scheduler.Logged(cause...)
	})
	// A restart would cure nothing.
	expect.Must(t, scheduler.Alive(t.Context()))
}

// revoke takes a resource out of the scheduler's ClusterRole until restore is called.
func revoke(t *testing.T, c *harness.Cluster, resource string) (restore func()) {
	t.Helper()
	roles := c.Client.RbacV1().ClusterRoles()
	whole, err := roles.Get(t.Context(), "berth-scheduler", metav1.GetOptions{})
	expect.Must(t, err)
	less := whole.DeepCopy()
	for i := range less.Rules {
		less.Rules[i].Resources = slices.DeleteFunc(less.Rules[i].Resources, func(name string) bool { return name == resource })
	}
	less.Rules = slices.DeleteFunc(less.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Resources) == 0 })
	c.Create(t, less)
	return func() { c.Create(t, whole) }
}

func TestFaultsAreNamed(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		c.Install(t, withoutOwnPods)
		c.Create(t, workerNode("worker", "8", nil))
		wantRecovery := func(t *testing.T, scheduler *harness.Scheduler, name string) {
			expect.Eventually(t, func() error { return scheduler.Ready(t.Context()) })
			pod := berthPod("default", name, "100m")
			c.Create(t, pod)
			wantPodOn(t, c, pod, "worker")
			scheduler.Stop(t)
		}

		// This one takes half a minute to give up, so the other cases run meanwhile.
		nowhere := c.StartProxy(t, nil)
		nowhere.Cut()
		doomed := c.LaunchScheduler(t, nowhere.Flag)

		for _, tc := range []struct {
			resource, check string
			cause           []string
		}{
			{"pods/binding", "api-access", []string{"missing RBAC", "create pods/binding"}},
			{"csinodes", "sched-handler-sync", []string{"forbidden", `cannot list resource \"csinodes\"`}},
			{"dedicatedpools", "dedicated-pools", []string{"not allowed to read dedicatedpools.berth.dev"}},
		} {
			name := strings.ReplaceAll(tc.resource, "/", "-")
			t.Run("no right to "+name, func(t *testing.T) {
				restore := revoke(t, c, tc.resource)
				scheduler := c.LaunchScheduler(t)
				wantUnready(t, scheduler, tc.check, tc.cause...)
				restore()
				wantRecovery(t, scheduler, name)
			})
		}

		t.Run("the server is lost", func(t *testing.T) {
			proxy := c.StartProxy(t, nil)
			// A leader would exit ten seconds into the outage, which a slow machine might need to see it.
			scheduler := c.StartScheduler(t, proxy.Flag, "--leader-elect-lease-duration=5m", "--leader-elect-renew-deadline=4m")
			proxy.Cut()
			wantUnready(t, scheduler, "api-access", "can't reach the API server at "+proxy.URL)
			proxy.Mend()
			wantRecovery(t, scheduler, "after-outage")
		})

		t.Run("the server never answers", func(t *testing.T) {
			if doomed.Ready(t.Context()) == nil {
				t.Error("/readyz passes")
			}
			if code := doomed.Wait(t); code != 1 {
				t.Errorf("exit code = %d, want 1", code)
			}
			expect.Must(t, doomed.Logged("can't reach the API server at "+nowhere.URL))
		})
	})
}
