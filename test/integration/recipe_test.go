package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/pkg/plugins/controlplaneheadroom"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	"berth.dev/berth/pkg/plugins/taintlift"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

// recipeVariable has the test program run as a scheduler that is built as docs/architecture.md says.
const recipeVariable = "BERTH_TEST_RECIPE"

func runRecipe() error {
	return app.NewSchedulerCommand(
		app.WithPlugin(dedicatedpool.Name, dedicatedpool.New),
		app.WithPlugin(controlplaneheadroom.Name, controlplaneheadroom.New),
		app.WithPlugin(taintlift.Name, taintlift.New),
	).Execute()
}

const recipeConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q}
leaderElection: {leaderElect: false}
profiles:
- schedulerName: berth
  plugins:
    multiPoint:
      enabled: [{name: DedicatedPool, weight: 100}, {name: ControlPlaneHeadroom, weight: 100}, {name: TaintLift}]
    filter:
      disabled: [{name: TaintToleration}]
`

func TestASchedulerBuiltFromThePlugins(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Options{PoolCRD: true, APIServerFlags: []string{"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"}})
	c := connect(t, box.Config)
	pool := kit.Pool("search", v1alpha1.PlacementPreferred, v1alpha1.OutsidersRefuse)
	expect.Must(t, box.Apply(t.Context(), kit.Team("search")))
	c.create(pool, kit.Master("m", "16", "64Gi").Obj(), kit.Node("w", "1", "8Gi").Obj(), kit.Node("s", "1", "8Gi").Label("pool", "search").Taints(kit.Taints(searchTaint)).Obj())
	// Neither of these was placed by the rules, whatever its author writes.
	squatter := kit.Pod("squatter", "", "").Annotation("berth.dev/lifted-taints", searchTaint).Node("s").Condition(v1.PodScheduled, v1.ConditionTrue, "").Phase(v1.PodRunning).Obj()
	selfPlaced := kit.Pod("self-placed", "", "").Node("m").Obj()
	c.create(squatter, selfPlaced)

	config := filepath.Join(t.TempDir(), "config.yaml")
	expect.Must(t, os.WriteFile(config, fmt.Appendf(nil, recipeConfig, box.Kubeconfig), 0o600))
	ctx, stop := context.WithCancel(t.Context())
	scheduler := exec.CommandContext(ctx, os.Args[0], "--config", config, "--secure-port=0")
	scheduler.Env, scheduler.Stderr = append(os.Environ(), recipeVariable+"=1"), t.Output()
	expect.Must(t, scheduler.Start())
	defer func() {
		stop()
		_ = scheduler.Wait() // It was killed.
	}()

	lifted := map[*v1.Pod]string{}
	for _, step := range [][2]string{{"s", searchTaint}, {"w", ""}, {"m", kit.ControlPlane + ":NoSchedule"}} {
		lifted[c.submit(kit.Pod("to-"+step[0], "1", "").Namespace("search").Obj(), step[0])] = step[1]
	}
	for pod, taint := range lifted {
		c.eventually(func() bool {
			return taint == "" || rules.Tolerates(c.stored(pod).Spec.Tolerations, kit.Taints(taint)[0])
		}, pod.Name+" to tolerate "+taint)
	}
	for _, pod := range []*v1.Pod{squatter, selfPlaced} {
		if slices.ContainsFunc(c.stored(pod).Spec.Tolerations, rules.MayBeForLift) {
			t.Errorf("%s was given a toleration", pod.Name)
		}
	}
}
