package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"berth.dev/berth/internal/version"
	"berth.dev/berth/test/expect"
)

// TestMain lets the test binary act as the program, so that it can be sent real signals.
func TestMain(m *testing.M) {
	if os.Getenv("BERTH_SANDBOX_TEST_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

type process struct {
	*exec.Cmd
	tmp    string
	stdout *bufio.Scanner
	stderr strings.Builder
}

func start(t *testing.T, stdin string, args ...string) *process {
	t.Helper()
	// t.TempDir is too long for a socket, so the sandbox would not use it.
	tmp, err := os.MkdirTemp("/tmp", "berth-test-")
	if err != nil {
		t.Fatal(err)
	}
	p := &process{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), tmp: tmp}
	p.Env = append(os.Environ(), "BERTH_SANDBOX_TEST_MAIN=1", "TMPDIR="+tmp, "HOME="+tmp)
	p.Stdin, p.Stderr = strings.NewReader(stdin), &p.stderr
	stdout, err := p.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	p.stdout = bufio.NewScanner(stdout)
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = p.Wait() // Most tests have waited already.
		if err := os.RemoveAll(tmp); err != nil {
			t.Error(err)
		}
	})
	return p
}

// after returns the rest of the next line that contains marker.
func (p *process) after(t *testing.T, marker string) string {
	t.Helper()
	for p.stdout.Scan() {
		if _, rest, ok := strings.Cut(p.stdout.Text(), marker); ok {
			return rest
		}
	}
	t.Fatalf("it ended (%v) without printing %q:\n%s", p.Wait(), marker, &p.stderr)
	return ""
}

func (p *process) signal(t *testing.T, signals ...os.Signal) {
	t.Helper()
	for _, signal := range signals {
		if err := p.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
	}
}

// finish checks how the process ends, and that it leaves no files.
func (p *process) finish(t *testing.T, wantCode int, wantStderr string) {
	t.Helper()
	_ = p.Wait() // The exit code is checked.
	if code := p.ProcessState.ExitCode(); code != wantCode || p.stderr.String() != wantStderr {
		t.Errorf("exit code %d and stderr %q, want %d and %q", code, &p.stderr, wantCode, wantStderr)
	}
	if left, err := os.ReadDir(p.tmp); err != nil || len(left) > 0 {
		t.Errorf("left behind %v (%v)", left, err)
	}
}

func TestUp(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config.yaml")
	text := "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: harbour}]}"
	if err := os.WriteFile(config, []byte("---\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	const pod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {schedulerName: %[1]s, containers: [{name: c, image: i}]}}\n"
	stdin := `{apiVersion: v1, kind: "Odd\e"}` + "\n" + fmt.Sprintf(pod, "harbour") + fmt.Sprintf(pod, "default-scheduler") +
		"---\n{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: search}, spec: {nodeSelector: {matchLabels: {a: b}}}}\n"
	p := start(t, stdin, "up", "-f", "../../manifests/examples/one-node/cluster.yaml", "-f", "-", "--config", config)

	logPath := strings.TrimSpace(p.after(t, "Log:"))
	restConfig, err := clientcmd.BuildConfigFromFlags("", p.after(t, "export KUBECONFIG="))
	if err != nil {
		t.Fatal(err)
	}
	client := kubernetes.NewForConfigOrDie(restConfig)
	expect.Eventually(t, func() error {
		pods, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var got []string
		for _, pod := range pods.Items {
			if len(pod.Status.Conditions) > 0 {
				got = append(got, fmt.Sprint(pod.Name, " ", pod.Status.Phase))
			}
		}
		if want := []string{"default-scheduler Pending", "harbour Running"}; !slices.Equal(got, want) {
			return fmt.Errorf("pods are %q, want %q", got, want)
		}
		return nil
	})

	expect.Eventually(t, func() error {
		pool, err := client.RESTClient().Get().AbsPath("/apis/berth.dev/v1alpha1/dedicatedpools/search").DoRaw(t.Context())
		if err == nil && !strings.Contains(string(pool), "NoNodes") {
			return fmt.Errorf("the pool has no status: %s", pool)
		}
		return err
	})

	// Only etcd refuses a pod of this size, and its client then warns past klog.
	huge := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "huge"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i", Args: []string{strings.Repeat("x", 1800<<10)}}}}}
	_, err = client.CoreV1().Pods("default").Create(t.Context(), huge, metav1.CreateOptions{})
	if log, readErr := os.ReadFile(logPath); !strings.Contains(string(log), "etcd-client") {
		t.Errorf("the log (%v) lacks the warning for: %v", readErr, err)
	}

	p.signal(t, os.Interrupt)
	p.after(t, "Stopping")
	p.signal(t, os.Interrupt)
	p.finish(t, 0, `note: stdin:1: skipped v1 Odd\x1b: unknown kind`+"\n")
}

func TestSignalsDuringStartUp(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			p := start(t, "", "up")
			p.after(t, "Starting")
			p.signal(t, signal)
			p.finish(t, 0, "")
		})
	}
	t.Run("demo", func(t *testing.T) {
		p := start(t, "", "demo")
		p.after(t, "Starting")
		p.signal(t, os.Interrupt)
		p.finish(t, 1, "error: interrupted\n")
	})
}

func TestDemoNamesTheProgramAsItWasRun(t *testing.T) {
	p := start(t, "", "demo", "one-node")
	p.after(t, "To try your own")
	if got, want := p.after(t, "  "), shellescape.Quote(os.Args[0])+" up"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
	p.finish(t, 0, "")
}

func TestVersion(t *testing.T) {
	p := start(t, "", "--version")
	if got, want := p.after(t, ""), version.String(); got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
	p.finish(t, 0, "")
}

func TestBrokenFileStartsNothing(t *testing.T) {
	start(t, "a: 1\n\tb: 2\n", "up", "-f", "-", "-f", "missing.yaml").finish(t, 1,
		"error: stdin: bad YAML: yaml: line 2: found a tab character that violates indentation\nerror: missing.yaml: no such file or directory\n")
}

func TestBuiltInStockScheduler(t *testing.T) {
	p := start(t, "", stockName, "--version")
	p.after(t, "Kubernetes v")
	p.finish(t, 0, "")
}
