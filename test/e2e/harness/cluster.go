// Package harness runs Berth's built programs as processes, with the chart's rights and config, against an API
// server on loopback. Its tests are skipped unless `make e2e` runs them.
package harness

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

// Server is a kind of API server.
type Server string

const (
	// Sandbox is the Kubernetes that Berth is built on, in the test's process.
	Sandbox Server = "sandbox"
	// Released is conda-forge's build of the oldest Kubernetes that Berth supports.
	Released Server = "released"
)

// Namespace holds the release.
const Namespace = chart.Namespace

// Cluster is an API server with the Node authorizer, RBAC and NodeRestriction, the sandbox's controllers and its
// kubelet stand-in. No scheduler runs, and nothing of Berth's is installed, until a test asks.
type Cluster struct {
	*sandbox.Cluster
	Server Server
}

// OnEachServer runs test as a subtest on a new cluster of each kind.
func OnEachServer(t *testing.T, test func(*testing.T, *Cluster)) {
	Require(t)
	for _, server := range []Server{Sandbox, Released} {
		t.Run(string(server), func(t *testing.T) { test(t, Start(t, server)) })
	}
}

// Start returns a new cluster that lasts as long as the test.
func Start(t testing.TB, server Server, apiServerFlags ...string) *Cluster {
	t.Helper()
	Require(t)
	// OpenShift has this plugin on, and it asks for rights that other clusters don't.
	flags := []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}
	opts := sandbox.Options{Controllers: true, Kubelet: true, APIServerFlags: slices.Concat(flags, apiServerFlags)}
	if server == Released {
		opts.ExternalAPIServer = func(flags []string) (stop func()) {
			return Spawn(t, Tool(t, "kube-apiserver"), nil, flags...).Kill
		}
	}
	return &Cluster{Cluster: sandboxtest.Start(t, opts), Server: server}
}

// toolsVariable names the directory of the released programs.
const toolsVariable = "BERTH_E2E_TOOLS"

// Require skips the test unless make has built the programs and fetched the tools.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv(toolsVariable) == "" {
		t.Skip("an end-to-end test: run it with `make e2e`")
	}
}

// Tool returns the path of a released program: kube-apiserver, kube-scheduler or kubectl.
func Tool(t testing.TB, name string) string {
	t.Helper()
	Require(t)
	return filepath.Join(os.Getenv(toolsVariable), name)
}

// Program returns the path of a program that make built.
func Program(t testing.TB, name string) string {
	t.Helper()
	return chart.Path(t, "bin/"+name)
}

// Create applies objects as the administrator, and fails the test if one is refused.
func (c *Cluster) Create(t testing.TB, objects ...runtime.Object) {
	t.Helper()
	expect.Must(t, c.Apply(t.Context(), objects...))
}

// Kubectl runs the released kubectl as the administrator.
func (c *Cluster) Kubectl(t testing.TB, stdin string, args ...string) (string, error) {
	t.Helper()
	return chart.Output(t, stdin, Tool(t, "kubectl"), append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// Helm runs Helm as the administrator, in Namespace.
func (c *Cluster) Helm(t testing.TB, stdin string, args ...string) (string, error) {
	t.Helper()
	return chart.Helm(t, stdin, append([]string{"--kubeconfig", c.Kubeconfig, "--namespace", Namespace}, args...)...)
}

// Install installs or upgrades the chart with values, which is YAML, and waits until pools can be made.
// The Deployments' pods run nothing: Run starts their programs.
func (c *Cluster) Install(t testing.TB, values string) {
	t.Helper()
	_, err := c.Helm(t, values, "upgrade", "--install", "berth", chart.Dir(t), "--create-namespace", "--values", "-")
	expect.Must(t, err)
	expect.Eventually(t, func() error {
		_, err := c.Client.Discovery().ServerResourcesForGroupVersion("berth.dev/v1alpha1")
		return err
	})
}
