//go:build linux

// Package harness boots a cluster of three real nodes on one host: kubeadm's static pods, and a kubelet, containerd
// and CNI plugins on each. Its tests are skipped unless `make test-real` runs them, under `rig isolate`.
package harness

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

const (
	// dirVariable is set by `rig isolate`.
	dirVariable = "BERTH_REAL_DIR"
	// The directories of Kubernetes' released programs, and of the rest of a node's.
	kubernetesVariable = "BERTH_E2E_TOOLS"
	toolsVariable      = "BERTH_REAL_TOOLS"
)

// Options describes a cluster.
type Options struct {
	// OnlyScheduler boots it with the shipped kubeadm patch, so that kube-scheduler never runs.
	OnlyScheduler bool
}

// Cluster is a running cluster.
type Cluster struct {
	Options
	// Master has 3 GiB, kubeadm's label and kubeadm's taint. Worker has a /24, and Narrow is a worker with a /29.
	Master, Worker, Narrow *Node
	// Kubeconfig is the administrator's file. Config and Client are made from it.
	Kubeconfig string
	Config     *rest.Config
	Client     kubernetes.Interface

	// number tells the cluster's subnet and devices from those of others that run at the same time.
	number byte
	// version is that of Kubernetes' released programs.
	version string
}

var started atomic.Int32

// Start boots a cluster that lasts as long as the test.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	if os.Getenv(dirVariable) == "" {
		t.Skip("a test on real nodes: run it with `make test-real`")
	}
	c := &Cluster{Options: opts, number: byte(started.Add(1))}
	c.Master = &Node{Name: "master", Address: c.address(10), PodCIDR: netip.MustParsePrefix("10.244.0.0/24"), memory: 3 << 30, controlPlane: true}
	c.Worker = &Node{Name: "worker", Address: c.address(11), PodCIDR: netip.MustParsePrefix("10.244.1.0/24"), memory: 2 << 30}
	c.Narrow = &Node{Name: "narrow", Address: c.address(12), PodCIDR: netip.MustParsePrefix("10.244.2.0/29"), memory: 2 << 30}
	c.Master.start(t, released("kubeadm"))
	c.Worker.start(t)
	c.Narrow.start(t)
	c.connect(t)
	for _, node := range c.Nodes() {
		node.load(t, rigImage(t))
	}
	c.bootstrap(t)
	return c
}

// Nodes returns all three nodes.
func (c *Cluster) Nodes() []*Node { return []*Node{c.Master, c.Worker, c.Narrow} }

// Kubectl runs the released kubectl as the administrator, and fails the test if it fails.
func (c *Cluster) Kubectl(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	output, err := c.TryKubectl(t, stdin, args...)
	expect.Must(t, err)
	return output
}

// TryKubectl is Kubectl for a command that may fail.
func (c *Cluster) TryKubectl(t testing.TB, stdin string, args ...string) (string, error) {
	t.Helper()
	return chart.Output(t, stdin, released("kubectl"), append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// KubectlBerth runs the built kubectl-berth as the administrator. It returns the output with any error.
func (c *Cluster) KubectlBerth(t testing.TB, args ...string) (string, error) {
	t.Helper()
	return chart.Output(t, "", chart.Path(t, "bin/kubectl-berth"), append(args, "--kubeconfig", c.Kubeconfig)...)
}

func released(program string) string { return filepath.Join(os.Getenv(kubernetesVariable), program) }

func tool(program string) string { return filepath.Join(os.Getenv(toolsVariable), program) }
