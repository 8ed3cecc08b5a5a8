package chart_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/chart"
)

// config loads the release's config as the scheduler would.
func (r release) config(t *testing.T) *config.KubeSchedulerConfiguration {
	t.Helper()
	text := decode[corev1.ConfigMap](t, r["ConfigMap/berth-scheduler"]).Data["config.yaml"]
	loaded, err := schedconfig.Parse("config.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return loaded
}

func TestDefaultConfig(t *testing.T) {
	want, err := schedconfig.Default()
	if err != nil {
		t.Fatal(err)
	}
	want.LeaderElection.ResourceNamespace = chart.Namespace
	want.ClientConnection.QPS, want.ClientConnection.Burst = 500, 1000
	want.EnableProfiling, want.EnableContentionProfiling = false, false
	if diff := cmp.Diff(want, render(t, "").config(t)); diff != "" {
		t.Errorf("the chart's config against the program's own (-want +got):\n%s", diff)
	}
}

func TestValuesReachTheConfig(t *testing.T) {
	got := render(t, `
scheduler:
  burst: 2000000
  disabledPlugins: [DaemonSetGate]
  pluginArgs:
    PodCIDR: {reserved: 2}
    NodeResourcesFit: {scoringStrategy: {type: MostAllocated}}
  config: {percentageOfNodesToScore: 30, leaderElection: {leaseDuration: 1m}}
`).config(t)
	if got.ClientConnection.Burst != 2000000 || *got.PercentageOfNodesToScore != 30 || got.LeaderElection.LeaseDuration.Duration != time.Minute {
		t.Errorf("a value is lost in %+v", got)
	}
	profile, args := got.Profiles[0], map[string]runtime.Object{}
	for _, entry := range profile.PluginConfig {
		args[entry.Name] = entry.Args
	}
	if raw := string(args["PodCIDR"].(*runtime.Unknown).Raw); raw != `{"reserved":2}` {
		t.Errorf("PodCIDR's args = %s", raw)
	}
	if strategy := args["NodeResourcesFit"].(*config.NodeResourcesFitArgs).ScoringStrategy.Type; strategy != config.MostAllocated {
		t.Errorf("NodeResourcesFit's strategy = %s", strategy)
	}
	if slices.ContainsFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool { return p.Name == "DaemonSetGate" }) {
		t.Error("DaemonSetGate is still on")
	}

	got = render(t, "scheduler: {config: {profiles: [{schedulerName: one}, {schedulerName: two}]}}").config(t)
	if len(got.Profiles) != 2 || got.Profiles[0].SchedulerName != "one" {
		t.Errorf("got %d profiles, the first named %s; want one and two", len(got.Profiles), got.Profiles[0].SchedulerName)
	}
}

func TestOnlyAChangedConfigRollsThePods(t *testing.T) {
	template := func(values string) corev1.PodTemplateSpec { return render(t, values).scheduler(t).Spec.Template }
	before := template("")
	for values, wantRoll := range map[string]bool{
		"scheduler: {pluginArgs: {ControlPlaneHeadroom: {use: Never}}}": true,
		"scheduler: {qps: 100}":            true,
		"scheduler: {replicas: 3}":         false,
		"controller: {manageTaints: true}": false,
	} {
		if rolled := !cmp.Equal(before, template(values)); rolled != wantRoll {
			t.Errorf("%s: the pods roll = %v, want %v", values, rolled, wantRoll)
		}
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"replicas: 2":                                                       "replicas",
		"scheduler: {replicas: two}":                                        "/scheduler/replicas",
		"image: {repository: 'berth:1.0'}":                                  "/image/repository",
		"image: {digest: abc}":                                              "/image/digest",
		"imagePullSecrets: [login]":                                         "/imagePullSecrets/0",
		"scheduler: {pluginArgs: {PodCidr: {}}}":                            "PodCidr",
		"scheduler: {pluginArgs: {PodCIDR: {reserve: 1}}}":                  "reserve",
		"scheduler: {pluginArgs: {ControlPlaneHeadroom: {use: Sometimes}}}": "Overflow",
		"scheduler: {pluginArgs: {ControlPlaneHeadroom: {maxUtilizationPercent: 101}}}": "maxUtilizationPercent",
		"scheduler: {pluginArgs: {ControlPlaneHeadroom: {baseline: {memory: 1GB}}}}":    "baseline/memory",
		"scheduler: {pluginArgs: {DaemonSetGate: {daemonSets: [cilium]}}}":              "daemonSets/0",
		"scheduler: {disabledPlugins: [PodCidr]}":                                       "disabledPlugins/0",
		"scheduler: {disabledPlugins: [PodCIDR], config: {profiles: [{}]}}":             "move them into it",
		"scheduler: {config: {profiles: [{}, {schedulerName: default-scheduler}]}}":     "would race kube-scheduler",
		"scheduler: {config: {leaderElection: {leaderElect: false}}}":                   "only the timings",
		"scheduler: {config: {leaderElection: {resourceName: kube-scheduler}}}":         "only the timings",
		"controller: {exemptNamespaces: [\"a' || true\"]}":                              "exemptNamespaces/0",
		"prometheusRule: {enabled: true, disabledAlerts: [NoLeader]}":                   "BerthNoLeader",
	} {
		if _, err := chart.Render(t, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", values, err, want)
		}
	}
}

type schema struct {
	Properties  map[string]schema `json:"properties"`
	Definitions map[string]schema `json:"definitions"`
	Enum        []string          `json:"enum"`
}

// The args' tags repeat what the plugins accept, so that Helm refuses a typo before it is rolled out.
func TestSchemaAgreesWithThePlugins(t *testing.T) {
	var values schema
	if err := json.Unmarshal([]byte(read(t, "manifests/charts/berth/values.schema.json")), &values); err != nil {
		t.Fatal(err)
	}
	refusal := func(plugin, args string) string {
		const format = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{pluginConfig: [{name: %s, args: {%s}}]}]}"
		_, err := schedconfig.Parse("args", fmt.Appendf(nil, "---\n"+format, plugin, args))
		return fmt.Sprint(err)
	}
	supported := func(message string) []string {
		_, list, _ := strings.Cut(message, "supported values: ")
		return slices.Sorted(strings.SplitSeq(strings.ReplaceAll(list, `"`, ""), ", "))
	}
	for plugin := range schedconfig.Registry() {
		fields := values.Definitions["pluginArgs"].Properties[plugin].Properties
		for name, field := range fields {
			if field.Enum == nil {
				continue
			}
			if diff := cmp.Diff(supported(refusal(plugin, name+": unknown")), slices.Sorted(slices.Values(field.Enum))); diff != "" {
				t.Errorf("the values of %s's %s (-plugin +schema):\n%s", plugin, name, diff)
			}
		}
	}
	plugins := supported(refusal("Unknown", ""))
	for _, name := range values.Definitions["disabledPlugin"].Enum {
		if !slices.Contains(plugins, name) {
			t.Errorf("the schema offers to disable %s, which is none of %v", name, plugins)
		}
	}
}
