//go:build linux

package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

// InstallChart installs the chart. Its Deployments go to Worker, so that the master's memory and Narrow's addresses are left
// to the tests.
func (c *Cluster) InstallChart(t testing.TB, values string) {
	t.Helper()
	for _, node := range c.Nodes() {
		node.loadBerth(t)
	}
	_, err := chart.Helm(t, values, "install", "berth", chart.Dir(t), "--kubeconfig", c.Kubeconfig,
		"--namespace", chart.Namespace, "--create-namespace", "--wait", "--timeout=4m",
		"--values=-", `--set=nodeSelector.kubernetes\.io/hostname=`+c.Worker.Name)
	expect.Must(t, err)
}

// WaitForGuards waits until the guard is Ready on this many nodes.
func (c *Cluster) WaitForGuards(t testing.TB, count int32) {
	t.Helper()
	expect.Eventually(t, func() error {
		set, err := c.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(t.Context(), "berth-guard", metav1.GetOptions{})
		if err == nil && set.Status.NumberReady != count {
			return fmt.Errorf("%d guards are Ready, want %d", set.Status.NumberReady, count)
		}
		return err
	})
}

// InstallMetricsServer applies the manifests of the pinned metrics-server, for Berth to place on the master. It does
// not wait for a sample.
func (c *Cluster) InstallMetricsServer(t testing.TB) {
	t.Helper()
	c.Master.load(t, programImage(t, "metrics-server", "test", chart.Path(t, "bin/tools/metrics-server")))
	list := exec.Command("go", "-C", chart.Path(t, "hack/tools/metrics-server"), "list", "-m", "-f={{.Dir}}", "sigs.k8s.io/metrics-server")
	list.Stderr = os.Stderr
	module, err := list.Output()
	expect.Must(t, err)
	dir := t.TempDir()
	expect.Must(t, os.CopyFS(filepath.Join(dir, "base"), os.DirFS(filepath.Join(strings.TrimSpace(string(module)), "manifests/base"))))
	expect.Must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(render(t, "metrics-server.yaml", c.Master)), 0o644))
	c.Kubectl(t, "", "apply", "--kustomize", dir)
}

// Usage returns metrics-server's answer for a node.
func (c *Cluster) Usage(t testing.TB, node *Node) (*metricsv1beta1.NodeMetrics, error) {
	t.Helper()
	client, err := metricsclient.NewForConfig(c.Config)
	expect.Must(t, err)
	return client.NodeMetricses().Get(t.Context(), node.Name, metav1.GetOptions{})
}
