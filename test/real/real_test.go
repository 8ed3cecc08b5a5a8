//go:build linux

// Package real tests the shipped chart on real kubelets, containerd, CNI plugins and metrics-server.
package real

import (
	"sync"
	"testing"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/real/harness"
)

type testCase struct {
	name string
	run  func(*testing.T, tenant)
}

var (
	workerCases = []testCase{
		{"a pool takes its members and no others", testPool},
		{"a small range is never overdrawn under churn", testChurn},
		{"a leak closes its node until it is cleared", testLeak},
		{"pods hold their addresses while their kubelet is paused", testPausedWorker},
	}
	rogueCase   = testCase{"a leak is stopped, and honest pods beside it run on", testLeakBesideHonestPods}
	restartCase = testCase{"a kubelet restart changes no placement", testKubeletRestart}
)

// run runs cases one after another on a cluster that they share, since a cluster is costly to boot.
func run(t *testing.T, c *harness.Cluster, cases ...testCase) {
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) { tc.run(t, newTenant(t, c)) })
	}
}

func TestSecondScheduler(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	c.InstallChart(t, "")
	c.InstallMetricsServer(t)

	// These mostly wait, and on different nodes.
	var lanes sync.WaitGroup
	lanes.Go(func() { run(t, c, workerCases...) })
	lanes.Go(func() {
		run(t, c, rogueCase,
			testCase{"a leaking init container is stopped", testLeakingInitContainer},
			testCase{"another scheduler's pods are stopped at full speed", testOtherSchedulersLeaks},
			testCase{"replicas that all leak are stopped", testEveryReplicaLeaks},
			testCase{"a busy master stays closed while its kubelet is paused", testPausedMaster})
	})
	lanes.Wait()
	run(t, c, testCase{"new pods avoid a worker whose pod uses far more than it requests", testLoad}, restartCase,
		testCase{"the guard works with no API server, and lifts its caps after it is killed", testGuardKilledWithNoAPIServer},
		testCase{"a single replica answers every request while its node is drained", testDrain})
}

func TestOnlyScheduler(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{OnlyScheduler: true})
	run(t, c, testCase{"the cluster boots with kube-scheduler's rights alone", testBoot})

	c.Kubectl(t, "", "apply", "--filename", chart.Path(t, "manifests/only-scheduler/rights.yaml"))
	c.InstallChart(t, "scheduler: {replicas: 0}")
	run(t, c, workerCases...)
	run(t, c, rogueCase, restartCase, testCase{"masters alone run what kube-scheduler would, and are guarded", testNoWorkers})

	c.RestoreKubeScheduler(t)
	run(t, c, testCase{"kube-scheduler takes over again", testWayBack})
}
