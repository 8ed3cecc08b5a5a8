package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	componentconfig "k8s.io/component-base/config/v1alpha1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

// The names of the two schedulers that race by default.
const (
	Stock = "stock"
	Berth = "berth"
)

const (
	// kubeconfigArg, in a command, stands for the path of the kubeconfig.
	kubeconfigArg = "{kubeconfig}"
	fastPathGate  = "InterPodAffinityHostnameFastPath"
)

// Scheduler is a program to race. One whose command has {kubeconfig} runs as it is. Any other must take kube-scheduler's flags.
type Scheduler struct {
	// Name is also the pods' schedulerName, unless the first profile of Config has one.
	Name string
	// Command is the program and its first arguments.
	Command []string
	// Config is the path of a KubeSchedulerConfiguration, or empty for the program's defaults.
	Config string

	version, schedulerName string
	hasFastPath            bool
	// config is nil for a program that runs as it is.
	config *configv1.KubeSchedulerConfiguration
	starts int
}

// binder is the contender that only binds. It runs in this process.
var binder = &Scheduler{Name: "bind only", schedulerName: "none"}

func (s *Scheduler) isBerth() bool { return strings.HasPrefix(s.version, "Berth") }

func (s *Scheduler) exec(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, s.Command[0], slices.Concat(s.Command[1:], args)...)
}

// prepare reads the user's config, and replaces the settings that must be equal for the race to be fair.
func (s *Scheduler) prepare(ctx context.Context, opts Options) error {
	s.schedulerName, s.version = s.Name, filepath.Base(s.Command[0])
	if strings.Contains(strings.Join(s.Command, " "), kubeconfigArg) {
		_, err := exec.LookPath(s.Command[0])
		return err
	}
	// The last --config wins, so one among the arguments can stay there.
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVar(&s.Config, "config", s.Config, "")
	if err := flags.Parse(s.Command[1:]); err != nil {
		return err
	}
	s.config = &configv1.KubeSchedulerConfiguration{}
	if s.Config != "" {
		data, err := os.ReadFile(s.Config)
		if err == nil {
			err = yaml.UnmarshalStrict(data, s.config)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.Config, err)
		}
	}
	sampled := func(p configv1.KubeSchedulerProfile) bool { return p.PercentageOfNodesToScore != nil }
	if s.config.PercentageOfNodesToScore != nil || slices.ContainsFunc(s.config.Profiles, sampled) {
		return fmt.Errorf("%s: percentageOfNodesToScore must be the same for all schedulers: remove it, and use --percentage-of-nodes-to-score", s.Config)
	}
	if len(s.config.Profiles) == 0 {
		s.config.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	s.schedulerName = cmp.Or(ptr.Deref(s.config.Profiles[0].SchedulerName, ""), s.Name)
	s.config.Profiles[0].SchedulerName = &s.schedulerName
	s.config.SetGroupVersionKind(configv1.SchemeGroupVersion.WithKind("KubeSchedulerConfiguration"))
	s.config.PercentageOfNodesToScore, s.config.DelayCacheUntilActive = &opts.PercentageOfNodesToScore, false
	s.config.ClientConnection.QPS, s.config.ClientConnection.Burst = opts.QPS, int32(opts.QPS)

	version, err := s.exec(ctx, "--version").Output()
	if err != nil {
		return fmt.Errorf("running %s --version: %w; a program that doesn't take kube-scheduler's flags needs %s in its arguments", strings.Join(s.Command, " "), err, kubeconfigArg)
	}
	s.version = strings.TrimSpace(string(version))
	help, _ := s.exec(ctx, "--help").Output() // With no help, the gate stays off.
	s.hasFastPath = !s.isBerth() && strings.Contains(string(help), fastPathGate)
	return nil
}

// start gives a scheduler with a config a lease of its own. It takes the lease once its caches are full and just before
// its first attempt at a pod, so the lease's acquireTime says exactly when its race began.
func (s *Scheduler) start(ctx context.Context, kubeconfig string, flags []string) (*process, error) {
	if s.config == nil {
		cmd := s.exec(ctx)
		for i := range cmd.Args {
			cmd.Args[i] = strings.ReplaceAll(cmd.Args[i], kubeconfigArg, kubeconfig)
		}
		// The program must not find the user's own cluster.
		cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig)
		return startProcess(cmd, "")
	}
	s.starts++
	s.config.ClientConnection.Kubeconfig = kubeconfig
	s.config.LeaderElection = componentconfig.LeaderElectionConfiguration{
		LeaderElect: new(true), ResourceName: fmt.Sprint("bench-", s.Name, "-", s.starts), ResourceNamespace: metav1.NamespaceSystem,
		// Long, so that a busy server can't cost it the lease.
		LeaseDuration: metav1.Duration{Duration: time.Hour},
		RenewDeadline: metav1.Duration{Duration: 30 * time.Minute},
		RetryPeriod:   metav1.Duration{Duration: 5 * time.Minute},
	}
	data, err := json.Marshal(s.config)
	if err != nil {
		return nil, err
	}
	// The sandbox removes the kubeconfig's directory when it closes.
	path := filepath.Join(filepath.Dir(kubeconfig), "scheduler.json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return nil, err
	}
	return startProcess(s.exec(ctx, append(flags, "--secure-port=0", "--config="+path)...), s.config.LeaderElection.ResourceName)
}

// process is a running scheduler or API server.
type process struct {
	cmd    *exec.Cmd
	lease  string
	output bytes.Buffer
	// exited is done once the process has ended, after which output may be read.
	exited context.Context
}

// usage is what a process cost over its whole life.
type usage struct {
	cpu        time.Duration
	peakMemory int64
}

func startProcess(cmd *exec.Cmd, lease string) (*process, error) {
	exited, markExited := context.WithCancel(context.Background())
	p := &process{cmd: cmd, lease: lease, exited: exited}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		markExited()
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // It is killed in the end, and an earlier exit is reported with its output.
		markExited()
	}()
	return p, nil
}

// stop ends the process. It may be called again.
func (p *process) stop() usage {
	var status procfs.ProcStatus
	if proc, err := procfs.NewProc(p.cmd.Process.Pid); err == nil {
		status, _ = proc.NewStatus() // The process may have ended already.
	}
	_ = p.cmd.Process.Kill() // Likewise.
	<-p.exited.Done()
	state := p.cmd.ProcessState
	// On Linux a child's rusage starts from its parent's peak, and the parent is an API server. macOS has no /proc.
	peak := cmp.Or(int64(status.VmHWM), state.SysUsage().(*syscall.Rusage).Maxrss)
	return usage{cpu: state.UserTime() + state.SystemTime(), peakMemory: peak}
}

// failure ends the process, and returns an error with the end of its log.
func (p *process) failure(what string) error {
	const shown = 5
	p.stop()
	lines := strings.Split(strings.TrimSpace(p.output.String()), "\n")
	return fmt.Errorf("%s; its log ends:\n%s", what, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}
