package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	componentconfig "k8s.io/component-base/config/v1alpha1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/scheduler/schedconfig"
)

const fastPathGate = "InterPodAffinityHostnameFastPath"

// binder is the contender that only binds. It runs in this process.
var binder = &contender{name: "bind only", schedulerName: "none"}

// contender is a scheduler, ready to be started.
type contender struct {
	name          string
	stock         bool
	command       []string
	version       string
	hasFastPath   bool
	schedulerName string
	config        configv1.KubeSchedulerConfiguration
	dir           string
	starts        int
}

func newContenders(ctx context.Context, opts Options, dir string) ([2]*contender, error) {
	both := [2]*contender{
		{name: "stock", stock: true, schedulerName: v1.DefaultSchedulerName},
		{name: "berth", schedulerName: schedconfig.SchedulerName},
	}
	for i, program := range []Program{opts.Stock, opts.Berth} {
		c := both[i]
		c.command, c.dir = program.Command, dir
		if err := c.configure(program.Config, opts); err != nil {
			return both, err
		}
		version, err := c.exec(ctx, "--version").Output()
		if err != nil {
			return both, fmt.Errorf("running %s --version: %w", strings.Join(c.command, " "), err)
		}
		c.version = strings.TrimSpace(string(version))
		if c.stock {
			help, _ := c.exec(ctx, "--help").Output() // With no help, the gate stays off.
			c.hasFastPath = strings.Contains(string(help), fastPathGate)
		}
	}
	return both, nil
}

func (c *contender) exec(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, c.command[0], slices.Concat(c.command[1:], args)...)
}

// configure takes the user's config, less the settings that must be equal for the race to be fair.
func (c *contender) configure(path string, opts Options) error {
	if path != "" {
		if _, err := schedconfig.Load(path); err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(data, &c.config)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	sampled := func(p configv1.KubeSchedulerProfile) bool { return p.PercentageOfNodesToScore != nil }
	if c.config.PercentageOfNodesToScore != nil || slices.ContainsFunc(c.config.Profiles, sampled) {
		return fmt.Errorf("%s: percentageOfNodesToScore must be the same for both schedulers: remove it, and use --percentage-of-nodes-to-score", path)
	}
	if len(c.config.Profiles) > 0 && c.config.Profiles[0].SchedulerName != nil && *c.config.Profiles[0].SchedulerName != "" {
		c.schedulerName = *c.config.Profiles[0].SchedulerName
	}
	c.config.SetGroupVersionKind(configv1.SchemeGroupVersion.WithKind("KubeSchedulerConfiguration"))
	c.config.PercentageOfNodesToScore = &opts.PercentageOfNodesToScore
	c.config.ClientConnection.QPS, c.config.ClientConnection.Burst = opts.QPS, int32(opts.QPS)
	c.config.DelayCacheUntilActive = false
	return nil
}

// start runs the scheduler with a lease of its own. It takes the lease once its caches are full and just before its
// first pod, so the lease's acquireTime says exactly when its race began.
func (c *contender) start(ctx context.Context, kubeconfig string, flags []string) (*process, error) {
	c.starts++
	config := c.config
	config.ClientConnection.Kubeconfig = kubeconfig
	config.LeaderElection = componentconfig.LeaderElectionConfiguration{
		LeaderElect: new(true), ResourceName: fmt.Sprint("bench-", c.name, "-", c.starts), ResourceNamespace: metav1.NamespaceSystem,
		// Long, so that a busy server can't cost it the lease.
		LeaseDuration: metav1.Duration{Duration: time.Hour},
		RenewDeadline: metav1.Duration{Duration: 30 * time.Minute},
		RetryPeriod:   metav1.Duration{Duration: 5 * time.Minute},
	}
	data, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(c.dir, c.name+".json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return nil, err
	}
	return startProcess(c.exec(ctx, append(flags, "--secure-port=0", "--config="+path)...), config.LeaderElection.ResourceName)
}
