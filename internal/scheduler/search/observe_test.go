package search_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics/testutil"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"

	kit "berth.dev/berth/test/schedtest"
)

func observations(t *testing.T, point string, code fwk.Code) uint64 {
	count, err := testutil.GetHistogramMetricCount(metrics.FrameworkExtensionPointDuration.WithLabelValues(point, code.String(), "berth"))
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func TestBatchedPodsAreTimedAndLogged(t *testing.T) {
	c := kit.New(t, kit.Options{}, workers(3)...)
	var log strings.Builder
	c.Ctx = klog.NewContext(c.Ctx, funcr.New(func(_, line string) {
		if strings.Contains(line, "node for pod") || strings.Contains(line, "final score") {
			log.WriteString(line)
		}
	}, funcr.Options{Verbosity: 10}))
	timed, batched := observations(t, metrics.Score, fwk.Success), kit.Batched(t)
	for range 5 {
		c.Try(kit.Pod("p", "1", "").Obj())
	}
	if got := observations(t, metrics.Score, fwk.Success) - timed; got != 5 || kit.Batched(t) == batched {
		t.Errorf("Score was timed for %d of 5 pods, of which %v were batched", got, kit.Batched(t)-batched)
	}
	for _, line := range []string{"Calculated node's final score for pod", `"plugin"="NodeResourcesFit"`} {
		if got := strings.Count(log.String(), line); got != 15 {
			t.Errorf("%d lines have %s, want one for each pod and node", got, line)
		}
	}
}

type filterFunc struct {
	framework.Framework
	filter func() *fwk.Status
}

func (f filterFunc) RunFilterPlugins(context.Context, fwk.CycleState, *v1.Pod, fwk.NodeInfo) *fwk.Status {
	return f.filter()
}

func TestASlowFilterThatFailsIsCountedAndTraced(t *testing.T) {
	defer klog.CaptureState().Restore()
	var log strings.Builder
	var verbosity klog.Level
	if err := verbosity.Set("2"); err != nil {
		t.Fatal(err)
	}
	klog.SetLogger(funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{}))

	c := kit.New(t, kit.Options{Unbatched: true}, workers(1)...)
	c.Snapshot()
	before := observations(t, metrics.Filter, fwk.Error)
	broken := filterFunc{c.Profile, func() *fwk.Status {
		time.Sleep(150 * time.Millisecond)
		return fwk.AsStatus(errors.New("broken"))
	}}
	queued := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: kit.Pod("slowpoke", "1", "").Obj()}}
	_, err := c.SchedulePod(c.Ctx, broken, framework.NewCycleState(), queued)
	if got := observations(t, metrics.Filter, fwk.Error) - before; err == nil || got != 1 {
		t.Errorf("got the error %v, counted %d times under the status Error", err, got)
	}
	if !strings.Contains(log.String(), "name:slowpoke") {
		t.Errorf("the log has no trace of the cycle: %s", &log)
	}
}
