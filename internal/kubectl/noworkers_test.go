package kubectl

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestClusterWithNoWorkers(t *testing.T) {
	data, err := os.ReadFile("../../manifests/charts/berth/values-no-workers.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var values struct {
		Scheduler struct{ PluginArgs map[string]json.RawMessage }
	}
	if err := yaml.Unmarshal(data, &values); err != nil {
		t.Fatal(err)
	}
	config := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+
		"profiles: [{pluginConfig: [{name: ControlPlaneHeadroom, args: %s}]}]", values.Scheduler.PluginArgs["ControlPlaneHeadroom"]), 0o600); err != nil {
		t.Fatal(err)
	}
	deployment := func(replicas int, spec string) string {
		return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: %d, selector: {matchLabels: {app: d}},
  template: {metadata: {labels: {app: d}}, spec: {schedulerName: berth, containers: [{name: main, image: pause}], %s}}}}`, replicas, spec)
	}
	onlyNode := strings.Replace(master, `cpu: "4"`, `cpu: "2"`, 1)
	for arg, workload := range map[string]string{
		"unsizedPod":  deployment(110, ""),
		"podSecurity": deployment(1, "volumes: [{name: v, hostPath: {path: /data}}]"),
	} {
		cluster := documents(onlyNode, workload)
		if got, code := run(t, "explain -f -", cluster); code != exitFindings || !strings.Contains(got, arg) {
			t.Errorf("with the defaults, want exit code 1 and a word on %s, got %d and:\n%s", arg, code, got)
		}
		if got, code := run(t, "explain -f - --config "+config, cluster); code != exitOK {
			t.Errorf("with the values, got exit code %d and:\n%s", code, got)
		}
	}
}
