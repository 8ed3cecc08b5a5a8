//go:build linux

package harness

import (
	"bytes"
	"embed"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"text/template"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

const logTail = 30

//go:embed files
var files embed.FS

// Node is a machine made of namespaces and a cgroup.
type Node struct {
	Name    string
	Address netip.Addr
	PodCIDR netip.Prefix

	controlPlane bool
	memory       int
	root         string
	// pid is the node's init.
	pid int
}

func rig(t testing.TB) string { return chart.Path(t, "bin/tools/rig") }

func nodeEnv() []string {
	return []string{"PATH=/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin", dirVariable + "=" + os.Getenv(dirVariable)}
}

// configure writes the node's /etc.
func (n *Node) configure(t testing.TB) {
	t.Helper()
	for _, dir := range []string{"/etc/kubernetes/manifests", "/var/log", "/tmp"} {
		expect.Must(t, os.MkdirAll(n.Path(dir), 0o755))
	}
	expect.Must(t, os.Chmod(n.root, 0o755))
	for path, content := range map[string]string{
		"/etc/hostname":                n.Name,
		"/etc/hosts":                   fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", n.Address, n.Name),
		"/etc/machine-id":              fmt.Sprintf("%032x\n", n.Name),
		"/etc/passwd":                  "root:x:0:0::/:/bin/sh\n",
		"/etc/resolv.conf":             "",
		"/etc/containerd/config.toml":  render(t, "containerd.toml", n),
		"/etc/cni/net.d/pods.conflist": render(t, "cni.conflist", n),
		"/etc/kubernetes/kubelet.yaml": render(t, "kubelet.yaml", n),
	} {
		n.WriteFile(t, path, content)
	}
}

// nodePrograms returns the paths of the programs that every node has.
func nodePrograms() []string {
	paths := []string{released("kubelet")}
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "ctr", "runc", "bridge", "host-local", "loopback"} {
		paths = append(paths, tool(program))
	}
	return paths
}

// start returns once containerd answers. The node gets a copy of the programs, beside those that every node has.
func (n *Node) start(t testing.TB, programs ...string) {
	t.Helper()
	var err error
	n.root, err = os.MkdirTemp(os.Getenv(dirVariable), n.Name+"-")
	expect.Must(t, err)
	n.configure(t)
	expect.Must(t, os.Symlink("../run", n.Path("/var/run")))
	args := slices.Concat([]string{"node", n.root, strconv.Itoa(n.memory)}, nodePrograms(), programs)
	cmd := exec.Command(rig(t), args...)
	cmd.Env, cmd.Stderr = nodeEnv(), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	expect.Must(t, cmd.Start())
	n.pid = cmd.Process.Pid
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended already.
		<-exited               //nolint:errcheck // It was killed.
		if t.Failed() {
			n.showLogs(t)
		}
	})

	expect.Eventually(t, func() error {
		select {
		case err := <-exited:
			t.Fatalf("the init of %s ended: %v", n.Name, err)
		default:
		}
		// Until a service has started, entering the node could find the host's root.
		if _, err := os.Stat(n.Path("/var/log/containerd.pid")); err != nil {
			return err
		}
		_, err := n.run(t, nil, "ctr", "version")
		return err
	})
}

// Path returns where a file of the node's disk lies on the host.
func (n *Node) Path(path string) string { return filepath.Join(n.root, path) }

// WriteFile writes a file on the node's disk, whole or not at all, and makes its directory.
func (n *Node) WriteFile(t testing.TB, path, content string) {
	t.Helper()
	expect.Must(t, os.MkdirAll(filepath.Dir(n.Path(path)), 0o755))
	expect.Must(t, os.WriteFile(n.Path("/tmp/incomplete"), []byte(content), 0o644))
	expect.Must(t, os.Rename(n.Path("/tmp/incomplete"), n.Path(path)))
}

// Run runs a program in the node, and returns its standard output.
func (n *Node) Run(t testing.TB, argv ...string) string {
	t.Helper()
	output, err := n.run(t, nil, argv...)
	expect.Must(t, err)
	return output
}

func (n *Node) run(t testing.TB, stdin io.Reader, argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(rig(t), append([]string{"enter", strconv.Itoa(n.pid)}, argv...)...)
	cmd.Env, cmd.Stdin, cmd.Stderr = nodeEnv(), stdin, &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("on %s, %s: %w\n%s", n.Name, strings.Join(argv, " "), err, &stderr)
	}
	return string(output), err
}

// RestartKubelet kills the kubelet, and returns once another has been started.
func (n *Node) RestartKubelet(t testing.TB) {
	t.Helper()
	old := n.kubeletPID(t)
	n.Signal(t, "kubelet", "KILL")
	expect.Eventually(t, func() error {
		if pid := n.kubeletPID(t); pid == old || pid == "" {
			return fmt.Errorf("%s has no new kubelet", n.Name)
		}
		return nil
	})
}

// Pause freezes a program, as an overloaded node does, until resume is called or the test ends.
func (n *Node) Pause(t testing.TB, program string) (resume func()) {
	t.Helper()
	n.Signal(t, program, "STOP")
	resume = func() { n.Signal(t, program, "CONT") }
	t.Cleanup(resume)
	return resume
}

// Signal sends a signal to one of the node's programs.
func (n *Node) Signal(t testing.TB, program, signal string) {
	t.Helper()
	n.Run(t, "sh", "-c", "kill -"+signal+" "+n.PID(t, program))
}

// PID returns that of the oldest process of a program, in the node's own PID namespace.
func (n *Node) PID(t testing.TB, program string) string {
	t.Helper()
	return strings.TrimSpace(n.Run(t, "pgrep", "--oldest", "--exact", program))
}

// kubeletPID is a PID of the node's namespace.
func (n *Node) kubeletPID(t testing.TB) string {
	t.Helper()
	pid, err := os.ReadFile(n.Path("/var/log/kubelet.pid"))
	expect.Must(t, err)
	return string(pid)
}

// showLogs prints the end of each daemon's log and each container's, since the files go with the run.
func (n *Node) showLogs(t testing.TB) {
	for _, pattern := range []string{"/var/log/*.log", "/var/log/pods/*-system_*/*/*.log"} {
		paths, _ := filepath.Glob(n.Path(pattern)) // The patterns are well formed.
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Log(err)
			}
			lines := strings.Split(string(content), "\n")
			t.Logf("%s:%s ends:\n%s", n.Name, strings.TrimPrefix(path, n.root), strings.Join(lines[max(0, len(lines)-logTail):], "\n"))
		}
	}
}

func render[T any](t testing.TB, name string, data T) string {
	t.Helper()
	parsed, err := template.ParseFS(files, "files/"+name)
	expect.Must(t, err)
	var text strings.Builder
	expect.Must(t, parsed.Execute(&text, data))
	return text.String()
}
