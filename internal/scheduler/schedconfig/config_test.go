package schedconfig_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
	kit "berth.dev/berth/test/schedtest"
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
			if got = append(got, profile.SchedulerName); !schedconfig.UsesBerth(cfg) {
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
		allFilters = "DedicatedPool ControlPlaneHeadroom TaintLift DaemonSetGate VolumeAccess PodCIDR SpreadLift"
		allScores  = "TaintToleration DedicatedPool ControlPlaneHeadroom DefaultSpread NodeLoad"
		essentials = "{name: PrioritySort}, {name: DefaultBinder}"
	)
	for _, tc := range []struct{ profile, wantFilters, wantScores string }{
		{``, allFilters, allScores},
		{`plugins: {multiPoint: {enabled: [{name: NodeName}]}}`, allFilters, allScores},
		{`plugins: {multiPoint: {disabled: [{name: PodCIDR}]}}`, "DedicatedPool ControlPlaneHeadroom TaintLift DaemonSetGate VolumeAccess SpreadLift", allScores},
		{`plugins: {filter: {disabled: [{name: DedicatedPool}]}}`, "ControlPlaneHeadroom TaintLift DaemonSetGate VolumeAccess PodCIDR SpreadLift", "TaintToleration ControlPlaneHeadroom DefaultSpread NodeLoad"},
		{`plugins: {preFilter: {disabled: [{name: DedicatedPool}, {name: ControlPlaneHeadroom}]}}`, "TaintToleration DaemonSetGate VolumeAccess PodCIDR", "TaintToleration DefaultSpread NodeLoad"},
		{`plugins: {filter: {disabled: [{name: TaintToleration}]}}`, "DedicatedPool ControlPlaneHeadroom DaemonSetGate VolumeAccess PodCIDR SpreadLift", allScores},
		{`plugins: {filter: {disabled: [{name: '*'}], enabled: [{name: TaintToleration}, {name: DedicatedPool}]}}`, "TaintLift DedicatedPool", "TaintToleration DedicatedPool DefaultSpread NodeLoad"},
		{`plugins: {score: {disabled: [{name: '*'}]}}`, allFilters, ""},
		{`plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [` + essentials + `]}}`, "", ""},
		{`plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [` + essentials + `]}, filter: {enabled: [{name: PodCIDR}]}}`, "PodCIDR", ""},
		{`plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [` + essentials + `, {name: DedicatedPool}, {name: PodTopologySpread}]}}`, "DedicatedPool SpreadLift", "DedicatedPool"},
		{`plugins: {multiPoint: {disabled: [{name: PodTopologySpread}]}}`, strings.TrimSuffix(allFilters, " SpreadLift"), "TaintToleration DedicatedPool ControlPlaneHeadroom NodeLoad"},
		{`pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]`, allFilters, "TaintToleration DedicatedPool ControlPlaneHeadroom NodeLoad"},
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
		args("ControlPlaneHeadroom", "maxUtilisationPercent: 5"):     path + "maxUtilisationPercent: Forbidden: unknown field: the fields are baseline, ",
		args("ControlPlaneHeadroom", "Use: Never"):                   path + "Use: Forbidden: unknown field",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 0"):     path + "maxUtilizationPercent: Invalid value: 0: must be from 1 to 100",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 101"):   "must be from 1 to 100",
		args("ControlPlaneHeadroom", "maxUtilizationPercent: 80%"):   path + `maxUtilizationPercent: Invalid value: must be a whole number, not string`,
		args("ControlPlaneHeadroom", "baseline: {memory: 1GB}"):      path + `baseline.memory: Invalid value: must be a quantity such as 500m or 1Gi, not "1GB"`,
		args("ControlPlaneHeadroom", "baseline: {mem: 1Gi}"):         path + "baseline.mem: Forbidden: unknown field: the fields are cpu, memory",
		args("ControlPlaneHeadroom", "baseline: 1Gi"):                path + `baseline: Invalid value: must be an object`,
		args("ControlPlaneHeadroom", "unsizedPod: {cpu: -1}"):        path + `unsizedPod.cpu: Invalid value: "-1": must be 0 or more`,
		args("ControlPlaneHeadroom", "podSecurity: strict"):          `supported values: "privileged", "baseline", "restricted"`,
		args("ControlPlaneHeadroom", "liveUsage: sometimes"):         "must be true or false",
		args("ControlPlaneHeadroom", "trustedNamespaces: a"):         "trustedNamespaces: Invalid value: must be a list",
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
	master := kit.WithCIDRs(kit.Node("n", "10", "10Gi").Label("example.com/role", "").Taints(kit.Taints("example.com/master:NoSchedule")), "10.0.0.0/24")
	c := kit.New(t, kit.Options{Config: cfg}, master, kit.Team("infra"))
	reader, _ := plugin.Named[plugin.NodeReader](c.Profile, "ControlPlaneHeadroom")
	reading := reader.ReadNode(c.Ctx, c.Snapshot()[0])
	// 70% of the node, less a baseline of 1500m and 2Gi.
	if want := map[v1.ResourceName]plugin.Usage{v1.ResourceCPU: {Total: 5500}, v1.ResourceMemory: {Total: 5 << 30}}; !cmp.Equal(want, reading.Usage) {
		t.Errorf("the node lends %+v, want %+v", reading.Usage, want)
	}
	if got := c.Filter(kit.Pod("p", "", "").Obj(), "n").Message(); !strings.Contains(got, "pod security") || !strings.Contains(got, "memory limit") {
		t.Errorf("a plain pod is refused with %q, want pod security and a memory limit", got)
	}
	if got := c.Filter(kit.Pod("p", "", "").Namespace("infra").Obj(), "n"); !got.IsSuccess() {
		t.Errorf("a trusted pod is refused: %v", got)
	}
}
