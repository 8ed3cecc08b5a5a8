package schedconfig_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"

	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	kit "berth.dev/berth/internal/scheduler/schedtest"
)

const header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

func parse(t *testing.T, body string) *config.KubeSchedulerConfiguration {
	t.Helper()
	cfg, err := schedconfig.Parse("test.yaml", []byte(header+body))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestNamesAndLease(t *testing.T) {
	for body, want := range map[string]string{
		``: "berth kube-system/berth-scheduler",
		`profiles: [{schedulerName: packer}, {}]`:        "packer berth kube-system/berth-scheduler",
		`profiles: [{schedulerName: default-scheduler}]`: "default-scheduler kube-system/berth-scheduler",
		`leaderElection: {resourceName: kube-scheduler}`: "berth kube-system/kube-scheduler",
		`leaderElection: {resourceNamespace: ours}`:      "berth ours/berth-scheduler",
	} {
		cfg := parse(t, body)
		var got []string
		for _, profile := range cfg.Profiles {
			if got = append(got, profile.SchedulerName); !schedconfig.UsesBerth(&profile) {
				t.Errorf("%s: profile %s lacks Berth's plugins", body, profile.SchedulerName)
			}
		}
		if got := strings.Join(append(got, cfg.LeaderElection.ResourceNamespace+"/"+cfg.LeaderElection.ResourceName), " "); got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

// running lists the plugins of interest at an extension point, in the order that the framework runs them.
func running(set config.PluginSet) string {
	var names []string
	for _, plugin := range set.Enabled {
		if _, ours := schedconfig.Registry()[plugin.Name]; ours || plugin.Name == "TaintToleration" {
			names = append(names, plugin.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestWhichPluginsRun(t *testing.T) {
	const (
		allFilters = "DedicatedPool ControlPlaneHeadroom TaintLift DaemonSetGate PodCIDR"
		allScores  = "TaintToleration DedicatedPool ControlPlaneHeadroom DefaultSpread"
		essentials = "{name: PrioritySort}, {name: DefaultBinder}"
	)
	for _, tc := range []struct{ profile, wantFilters, wantScores string }{
		{``, allFilters, allScores},
		{`plugins: {multiPoint: {enabled: [{name: NodeName}]}}`, allFilters, allScores},
		{`plugins: {multiPoint: {disabled: [{name: PodCIDR}]}}`, "DedicatedPool ControlPlaneHeadroom TaintLift DaemonSetGate", allScores},
		{`plugins: {filter: {disabled: [{name: DedicatedPool}]}}`, "ControlPlaneHeadroom TaintLift DaemonSetGate PodCIDR", "TaintToleration ControlPlaneHeadroom DefaultSpread"},
		{`plugins: {preFilter: {disabled: [{name: DedicatedPool}, {name: ControlPlaneHeadroom}]}}`, "TaintToleration DaemonSetGate PodCIDR", "TaintToleration DefaultSpread"},
		{`plugins: {filter: {disabled: [{name: TaintToleration}]}}`, "DedicatedPool ControlPlaneHeadroom DaemonSetGate PodCIDR", allScores},
		{`plugins: {filter: {disabled: [{name: '*'}], enabled: [{name: TaintToleration}, {name: DedicatedPool}]}}`, "TaintLift DedicatedPool", "TaintToleration DedicatedPool DefaultSpread"},
		{`plugins: {score: {disabled: [{name: '*'}]}}`, allFilters, ""},
		{`plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [` + essentials + `]}}`, "", ""},
		{`plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [` + essentials + `]}, filter: {enabled: [{name: PodCIDR}]}}`, "PodCIDR", ""},
		{`plugins: {multiPoint: {disabled: [{name: PodTopologySpread}]}}`, allFilters, "TaintToleration DedicatedPool ControlPlaneHeadroom"},
		{`pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]`, allFilters, "TaintToleration DedicatedPool ControlPlaneHeadroom"},
	} {
		t.Run(tc.profile, func(t *testing.T) {
			cfg := parse(t, "profiles: [{"+tc.profile+"}]")
			c := kit.New(t, kit.Options{Config: cfg}, kit.Node("n", "1", "1Gi").Obj())
			plugins := c.Profile.ListPlugins()
			if filters, scores := running(plugins.Filter), running(plugins.Score); filters != tc.wantFilters || scores != tc.wantScores {
				t.Errorf("filters are %q and scores %q, want %q and %q", filters, scores, tc.wantFilters, tc.wantScores)
			}
			if outcome := c.Try(kit.Pod("p", "", "").Obj()); outcome.Node != "n" {
				t.Errorf("the profile can't place a pod: %v", outcome.Unfit)
			}

			// What --write-config-to writes must mean the same when it is read back.
			written, err := runtime.Encode(scheme.Codecs.LegacyCodec(configv1.SchemeGroupVersion), cfg)
			if err != nil {
				t.Fatal(err)
			}
			reread, err := schedconfig.Parse("written", written)
			if err != nil {
				t.Fatal(err)
			}
			again := kit.New(t, kit.Options{Config: reread}).Profile.ListPlugins()
			if diff := cmp.Diff(plugins, again); diff != "" {
				t.Errorf("read back, the profile differs:\n%s", diff)
			}
		})
	}
}

func TestDefaultSpreadTakesTheStockWeight(t *testing.T) {
	scores := kit.New(t, kit.Options{Profile: `{plugins: {score: {enabled: [{name: PodTopologySpread, weight: 7}]}}}`}).Profile.ListPlugins().Score.Enabled
	if !slices.Contains(scores, config.Plugin{Name: "DefaultSpread", Weight: 7}) {
		t.Errorf("scores are %v", scores)
	}
}

func TestBadConfigs(t *testing.T) {
	args := func(plugin, text string) string { return header + "profiles: [" + kit.WithArgs(plugin, text) + "]" }
	const path = "profiles[0].pluginConfig[0].args."
	for text, want := range map[string]string{
		args("ControlPlaneHeadroom", "use: overflow"):                path + `use: Unsupported value: "overflow": supported values: "Never", "NoWorkers", "Overflow", "Always"`,
		args("ControlPlaneHeadroom", "maxUtilisationPercent: 5"):     path + "maxUtilisationPercent: Forbidden: unknown field: the fields are use, maxUtilizationPercent,",
		args("ControlPlaneHeadroom", "Use: Never"):                   path + "Use: Forbidden: unknown field",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 0"):     path + "maxUtilizationPercent: Invalid value: 0: must be from 1 to 100",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 101"):   "must be from 1 to 100",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 80%"):   path + `maxUtilizationPercent: Invalid value: "80%": must be a whole number`,
		args("ControlPlaneHeadroom", "baseline: {memory: 1GB}"):      path + `baseline.memory: Invalid value: "1GB"`,
		args("ControlPlaneHeadroom", "baseline: {mem: 1Gi}"):         path + "baseline.mem: Forbidden: unknown field: the fields are cpu, memory",
		args("ControlPlaneHeadroom", "baseline: 1Gi"):                path + `baseline: Invalid value: "1Gi": must be an object`,
		args("ControlPlaneHeadroom", "unsizedPod: {cpu: -1}"):        path + `unsizedPod.cpu: Invalid value: "-1": must be 0 or more`,
		args("ControlPlaneHeadroom", "podSecurity: strict"):          `supported values: "privileged", "baseline", "restricted"`,
		args("ControlPlaneHeadroom", "liveUsage: sometimes"):         "must be true or false",
		args("ControlPlaneHeadroom", "trustedNamespaces: a"):         "must be a list of strings",
		args("ControlPlaneHeadroom", "trustedNamespaces: ['*']"):     path + "trustedNamespaces[0]",
		args("ControlPlaneHeadroom", "liftTaints: ['a:NoSchedule']"): path + "liftTaints[0]",
		args("ControlPlaneHeadroom", "nodeLabels: []"):               path + "nodeLabels: Required value",
		args("PodCIDR", "ipam: Calico"):                              `supported values: "Auto", "HostLocal", "Disabled"`,
		args("PodCIDR", "reserved: -1"):                              path + "reserved: Invalid value: -1",
		args("PodCIDR", "reserved: 1, reserved: 2"):                  "reserved",
		args("DaemonSetGate", "daemonSets: [cilium]"):                path + `daemonSets[0]: Invalid value: "cilium": must be namespace/name`,
		args("DedicatedPool", "pools: []"):                           "this plugin takes no args",
		args("PodCidr", "reserved: 1"):                               `pluginConfig[0].name: Unsupported value: "PodCidr": supported values: "ControlPlaneHeadroom"`,
		args("NodeResourcesFit", "scoring: x"):                       `unknown field "scoring"`,
		header + "profile: []":                                       `unknown field "profile"`,
		header + "profiles: [{}, {}]":                                "Duplicate value",
		"apiVersion: v1\nkind: ConfigMap":                            "not a scheduler config",
		"":                                                           "not a scheduler config",
	} {
		_, err := schedconfig.Parse("test.yaml", []byte(text))
		if err == nil || !strings.HasPrefix(err.Error(), "test.yaml: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant the file's name and %s", text, err, want)
		}
	}
}

// The file sets every field of every plugin. It must load in every later release, so add to it and change nothing.
func TestStoredConfigLoads(t *testing.T) {
	cfg, err := schedconfig.Load("testdata/every-field.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rule, _ := engine.PluginOf[engine.HeadroomRule](kit.New(t, kit.Options{Config: cfg}).Profile)
	want := &headroom.Policy{
		Use: headroom.Always, MaxUtilizationPercent: 70,
		Baseline: headroom.Amount{MilliCPU: 1500, Memory: 2 << 30}, UnsizedPod: headroom.Amount{MilliCPU: 50, Memory: 64 << 20},
		RequireMemoryLimit: true, PodSecurity: "restricted", TrustedNamespaces: []string{"infra"},
		LiftTaints: []string{"example.com/master"}, NodeLabels: []string{"example.com/role"},
	}
	if diff := cmp.Diff(want, rule.HeadroomPolicy()); diff != "" {
		t.Error(diff)
	}
}
