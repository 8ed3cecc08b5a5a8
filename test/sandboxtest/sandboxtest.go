// Package sandboxtest starts sandboxes for tests.
package sandboxtest

import (
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/test/expect"
)

// Start returns a sandbox that is closed when the test ends. To see its log, set opts.Log to t.Output().
func Start(t testing.TB, opts sandbox.Options) *sandbox.Cluster {
	t.Helper()
	cluster, err := sandbox.Start(t.Context(), opts)
	if err != nil {
		t.Fatalf("starting a sandbox: %v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Errorf("closing the sandbox: %v", err)
		}
	})
	return cluster
}

// StartStock runs kube-scheduler's default profile in the sandbox.
func StartStock(t testing.TB, c *sandbox.Cluster) {
	t.Helper()
	stock, err := schedconfig.Stock()
	expect.Must(t, err)
	c.StartScheduler(stock)
}

// ServiceAccount returns access by a real token. It creates the account if need be, and grants it nothing.
func ServiceAccount(t testing.TB, c *sandbox.Cluster, namespace, name string) sandbox.Access {
	t.Helper()
	expect.Must(t, c.Apply(t.Context(), &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}))
	response, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	expect.Must(t, err)
	access, err := c.As(&clientcmdapi.AuthInfo{Token: response.Status.Token})
	expect.Must(t, err)
	return access
}
