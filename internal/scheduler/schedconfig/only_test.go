package schedconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
)

func onlyDraft(t *testing.T, fields string) *Draft {
	t.Helper()
	draft, err := Decode("test", []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+fields))
	if err != nil {
		t.Fatal(err)
	}
	return draft.AsDefaultScheduler()
}

// summary gives the lease, and each profile with its args for PodCIDR.
func summary(t *testing.T, draft *Draft) []string {
	t.Helper()
	cfg, err := draft.Complete()
	if err != nil {
		t.Fatal(err)
	}
	got := []string{cfg.LeaderElection.ResourceName}
	for _, profile := range cfg.Profiles {
		text := profile.SchedulerName
		for _, entry := range profile.PluginConfig {
			if entry.Name == "PodCIDR" {
				text += " " + string(entry.Args.(*runtime.Unknown).Raw)
			}
		}
		got = append(got, text)
	}
	return got
}

func TestAsDefaultScheduler(t *testing.T) {
	const args, parsed = "pluginConfig: [{name: PodCIDR, args: {reserved: 2}}]", ` {"reserved":2}`
	for fields, want := range map[string][]string{
		"":                           {"kube-scheduler", "default-scheduler", "berth"},
		"profiles: [{" + args + "}]": {"kube-scheduler", "default-scheduler" + parsed, "berth" + parsed},
		"profiles: [{schedulerName: berth, " + args + "}]":     {"kube-scheduler", "berth" + parsed, "default-scheduler" + parsed},
		"profiles: [{schedulerName: berth, " + args + "}, {}]": {"kube-scheduler", "berth" + parsed, "default-scheduler"},
		"profiles: [{schedulerName: batch, " + args + "}]":     {"kube-scheduler", "batch" + parsed, "default-scheduler", "berth"},
		"leaderElection: {resourceName: own}":                  {"own", "default-scheduler", "berth"},
	} {
		draft := onlyDraft(t, fields)
		if diff := cmp.Diff(want, summary(t, draft)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", fields, diff)
		}
		public, err := draft.Public()
		if err != nil {
			t.Fatal(err)
		}
		announced, err := Decode("the lease", []byte(public))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, summary(t, announced.AsDefaultScheduler())); diff != "" {
			t.Errorf("%s, as announced (-want +got):\n%s", fields, diff)
		}
	}
}

func TestPublic(t *testing.T) {
	public, err := onlyDraft(t, "clientConnection: {kubeconfig: /hunter2}\n"+
		"extenders: [{urlPrefix: 'https://hunter2', tlsConfig: {keyFile: hunter2}, managedResources: [{name: example.com/kept}]}]").Public()
	if err != nil || strings.Contains(public, "hunter2") || !strings.Contains(public, "example.com/kept") {
		t.Errorf("got %s, %v", public, err)
	}
	many := strings.Repeat("kube-system/agent, ", 5000)
	if public, err := onlyDraft(t, fmt.Sprintf("profiles: [{pluginConfig: [{name: DaemonSetGate, args: {daemonSets: [%s]}}]}]", many)).Public(); public != "" || err != nil {
		t.Errorf("a huge config: got %d bytes and %v, want neither", len(public), err)
	}
}
