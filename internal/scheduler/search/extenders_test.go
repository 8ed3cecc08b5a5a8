package search_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/scheduler/schedconfig"
	kit "berth.dev/berth/test/schedtest"
)

// extended returns a cluster of 300 workers and a master, with an extender that passes only some and favours one.
func extended(t *testing.T, passes []string, favourite string) *kit.Cluster {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var args extenderv1.ExtenderArgs
		err := json.NewDecoder(r.Body).Decode(&args)
		if err == nil && r.URL.Path == "/prioritize" {
			err = json.NewEncoder(w).Encode(extenderv1.HostPriorityList{{Host: favourite, Score: 10}})
		} else if err == nil {
			result := extenderv1.ExtenderFilterResult{NodeNames: &[]string{}, FailedNodes: extenderv1.FailedNodesMap{}}
			for _, name := range *args.NodeNames {
				if slices.Contains(passes, name) {
					*result.NodeNames = append(*result.NodeNames, name)
				} else {
					result.FailedNodes[name] = "no licence"
				}
			}
			err = json.NewEncoder(w).Encode(result)
		}
		if err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	cfg, err := schedconfig.Parse("test", fmt.Appendf(nil, `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders: [{urlPrefix: %q, filterVerb: filter, prioritizeVerb: prioritize, weight: 1, nodeCacheCapable: true}]`, server.URL))
	if err != nil {
		t.Fatal(err)
	}
	return kit.New(t, kit.Options{Config: cfg}, append(workers(300), kit.Master("m", "4", "8Gi").Obj())...)
}

func TestExtenders(t *testing.T) {
	pod := kit.Pod("p", "1", "").Obj()
	for _, tc := range []struct {
		name            string
		passes          []string
		favourite, want string
	}{
		{"scores decide within a tier", []string{"w1", "w2", "w3"}, "w2", "w2"},
		{"the tier is searched beyond the first sample", []string{"w299", "m"}, "m", "w299"},
		{"a tier that is refused whole gives way", []string{"m"}, "", "m"},
	} {
		if got := extended(t, tc.passes, tc.favourite).Try(pod).Node; got != tc.want {
			t.Errorf("%s: went to %q, want %q", tc.name, got, tc.want)
		}
	}
	unfit := extended(t, nil, "").Try(pod).Unfit
	if unfit == nil || !strings.Contains(unfit.Error(), "301 no licence") || !unfit.Diagnosis.UnschedulablePlugins.Has(framework.ExtenderName) {
		t.Errorf("with every node refused, got %+v", unfit)
	}
}

func TestExtendersScoreAtOnce(t *testing.T) {
	// Each extender answers only when the other has been asked.
	meet := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case meet <- struct{}{}:
		case <-meet:
		case <-time.After(20 * time.Second):
			t.Error("an extender was asked alone")
		}
		scores := extenderv1.HostPriorityList{{Host: "w0", Score: 6}, {Host: path.Base(r.URL.Path), Score: 10}}
		if err := json.NewEncoder(w).Encode(scores); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	cfg, err := schedconfig.Parse("test", fmt.Appendf(nil, `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders:
- {urlPrefix: %q, prioritizeVerb: w1, weight: 1, httpTimeout: 1m}
- {urlPrefix: %[1]q, prioritizeVerb: w2, weight: 1, httpTimeout: 1m}`, server.URL))
	if err != nil {
		t.Fatal(err)
	}
	if got := kit.New(t, kit.Options{Config: cfg}, workers(3)...).Try(kit.Pod("p", "1", "").Obj()).Node; got != "w0" {
		t.Errorf("went to %q, want w0, which has the highest sum", got)
	}
}
