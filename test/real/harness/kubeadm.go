//go:build linux

package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

const schedulerPatch = "/etc/kubernetes/patches/kube-scheduler+json.yaml"

// bootstrap does what `kubeadm init` and `kubeadm join` would, by the phases that need no systemd.
func (c *Cluster) bootstrap(t testing.TB) {
	t.Helper()
	version, err := chart.Output(t, "", released("kubeadm"), "version", "--output=short")
	expect.Must(t, err)
	c.version = strings.TrimSpace(version)
	master := c.Master
	master.load(t, programImage(t, "etcd", "test", tool("etcd")))
	c.loadComponent(t, "kube-apiserver")
	c.loadComponent(t, "kube-controller-manager")
	if c.OnlyScheduler {
		master.loadBerth(t)
		patch, err := os.ReadFile(chart.Path(t, "manifests/only-scheduler/kube-scheduler+json.yaml"))
		expect.Must(t, err)
		master.WriteFile(t, schedulerPatch, string(patch))
	} else {
		c.loadComponent(t, "kube-scheduler")
	}

	master.WriteFile(t, "/etc/kubernetes/patches/etcd.yaml", render(t, "etcd-patch.yaml", master))
	master.WriteFile(t, "/etc/kubernetes/kubeadm.yaml", render(t, "kubeadm.yaml", struct {
		*Node
		Version string
	}{master, c.version}))
	// The kubelet starts as soon as it has a kubeconfig, and by then its static pods should be there.
	for _, phase := range []string{"certs all", "etcd local", "control-plane all", "kubeconfig all"} {
		c.kubeadm(t, "init phase "+phase)
	}

	admin, err := os.ReadFile(master.Path("/etc/kubernetes/super-admin.conf"))
	expect.Must(t, err)
	c.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	expect.Must(t, os.WriteFile(c.Kubeconfig, admin, 0o600))
	c.Config, err = clientcmd.RESTConfigFromKubeConfig(admin)
	expect.Must(t, err)
	c.Config.QPS = -1
	c.Client, err = kubernetes.NewForConfig(c.Config)
	expect.Must(t, err)
	expect.Eventually(t, func() error { return c.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() })

	c.authorize(t, c.Worker)
	c.authorize(t, c.Narrow)
	for _, node := range c.Nodes() {
		c.register(t, node)
	}
	c.WaitForNodes(t)
}

// authorize gives a node's kubelet its credentials.
func (c *Cluster) authorize(t testing.TB, n *Node) {
	t.Helper()
	ca, err := os.ReadFile(c.Master.Path("/etc/kubernetes/pki/ca.crt"))
	expect.Must(t, err)
	n.WriteFile(t, "/etc/kubernetes/pki/ca.crt", string(ca))
	n.WriteFile(t, "/etc/kubernetes/kubelet.conf", c.kubeadm(t, "kubeconfig user --org=system:nodes --client-name=system:node:"+n.Name))
}

func (c *Cluster) loadComponent(t testing.TB, name string) {
	t.Helper()
	c.Master.load(t, programImage(t, name, c.version, released(name)))
}

func (c *Cluster) kubeadm(t testing.TB, command string) string {
	t.Helper()
	return c.Master.Run(t, strings.Fields("kubeadm "+command+" --config=/etc/kubernetes/kubeadm.yaml")...)
}

// RestoreKubeScheduler takes the way back from Options.OnlyScheduler.
func (c *Cluster) RestoreKubeScheduler(t testing.TB) {
	t.Helper()
	c.loadComponent(t, "kube-scheduler")
	expect.Must(t, os.Remove(c.Master.Path(schedulerPatch)))
	c.kubeadm(t, "init phase control-plane scheduler")
}

// register gives a node its range, and the master its label and taint.
func (c *Cluster) register(t testing.TB, n *Node) {
	t.Helper()
	const role = "node-role.kubernetes.io/control-plane"
	expect.Eventually(t, func() error {
		node, err := c.Client.CoreV1().Nodes().Get(t.Context(), n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Spec.PodCIDR, node.Spec.PodCIDRs = n.PodCIDR.String(), []string{n.PodCIDR.String()}
		if n.controlPlane {
			node.Labels[role] = ""
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: role, Effect: corev1.TaintEffectNoSchedule})
		}
		_, err = c.Client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
		return err
	})
}

// WaitForNodes waits until every node is Ready, and has lost the taints that say otherwise.
func (c *Cluster) WaitForNodes(t testing.TB) {
	t.Helper()
	expect.Eventually(t, func() error {
		nodes, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, node := range nodes.Items {
			if !nodeutil.IsNodeReady(&node) {
				return fmt.Errorf("%s is not Ready", node.Name)
			}
			for _, taint := range node.Spec.Taints {
				if strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
					return fmt.Errorf("%s has the taint %s", node.Name, taint.Key)
				}
			}
		}
		return nil
	})
}
