package cluster

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlySchedulerIsRecognised(t *testing.T) {
	lease := func(holder, config string) string {
		return `{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: ` + holder + `, renewTime: "2030-01-01T00:00:00.000000Z"},
			metadata: {name: kube-scheduler, namespace: kube-system, annotations: {berth.dev/holder: berth-1, berth.dev/config: '` + config + `'}}}`
	}
	pod := func(image string) string {
		return `{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler-m, namespace: kube-system, labels: {component: kube-scheduler}},
			spec: {containers: [{name: kube-scheduler, image: "` + image + `"}]}}`
	}
	const config = `{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [{"schedulerName": "batch"}]}`
	only, second := []string{"default-scheduler", "berth"}, []string{"berth"}
	for _, tc := range []struct {
		name         string
		objects      []string
		wantProfiles []string
		wantSource   string
	}{
		{"by its lease", []string{lease("berth-1", config)}, []string{"batch", "default-scheduler", "berth"}, "Lease kube-system/kube-scheduler"},
		{"whose config was too large", []string{lease("berth-1", "")}, only, "--config"},
		{"by its pod", []string{pod("localhost/berth:1")}, only, "--config"},
		{"not while kube-scheduler leads", []string{lease("stock-1", config), pod("localhost/berth:1")}, second, "defaults"},
		{"nor by a registry's name", []string{pod("berth.example/kube-scheduler:v1.34.3")}, second, "defaults"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			text := "---\n" + strings.ReplaceAll(strings.Join(tc.objects, "\n---\n"), "\t", " ")
			state, err := FromFiles([]string{"-"}, strings.NewReader(text), "default")
			if err != nil {
				t.Fatal(err)
			}
			cfg, err := state.Berth.SchedulerConfig()
			if err != nil {
				t.Fatal(err)
			}
			var profiles []string
			for _, profile := range cfg.Profiles {
				profiles = append(profiles, profile.SchedulerName)
			}
			if !slices.Equal(profiles, tc.wantProfiles) || !strings.Contains(state.Berth.ConfigSource, tc.wantSource) {
				t.Errorf("got %q from %q, want %q from %q", profiles, state.Berth.ConfigSource, tc.wantProfiles, tc.wantSource)
			}
		})
	}
}
