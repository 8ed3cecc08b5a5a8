package harness

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-base/metrics/testutil"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

// Scheduler is a replica of berth-scheduler.
type Scheduler struct {
	*Process
	url        string
	container  corev1.Container
	adminToken string
}

// StartScheduler runs a replica of the installed scheduler, and waits until it is ready.
func (c *Cluster) StartScheduler(t testing.TB, flags ...string) *Scheduler {
	t.Helper()
	s := c.LaunchScheduler(t, flags...)
	expect.Eventually(t, func() error {
		if code, exited := s.Exited(); exited {
			t.Fatalf("berth-scheduler exited with code %d", code)
		}
		return s.Ready(t.Context())
	})
	return s
}

// LaunchScheduler is StartScheduler without the wait.
func (c *Cluster) LaunchScheduler(t testing.TB, flags ...string) *Scheduler {
	t.Helper()
	const name = "berth-scheduler"
	port, kubeconfig := FreePort(t), c.Account(t, name).Kubeconfig
	// In a pod, all three kubeconfigs default to its service account.
	flags = append([]string{
		"--bind-address=127.0.0.1", "--secure-port=" + port,
		"--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
	}, flags...)
	return &Scheduler{
		Process:    c.Run(t, name, flags...),
		url:        "https://127.0.0.1:" + port,
		container:  c.podSpec(t, name).Containers[0],
		adminToken: c.adminToken(t),
	}
}

// adminToken is for the scheduler's port, which takes no client certificate.
func (c *Cluster) adminToken(t testing.TB) string {
	t.Helper()
	const namespace, name = "default", "e2e-admin"
	access := sandboxtest.ServiceAccount(t, c.Cluster, namespace, name)
	c.Create(t, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}},
	})
	return access.Config.BearerToken
}

// StartStockScheduler runs the server's own kube-scheduler as a process, with its usual identity and lease.
func (c *Cluster) StartStockScheduler(t testing.TB) *Process {
	t.Helper()
	program := Program(t, "kube-scheduler")
	if c.Server == Released {
		program = Tool(t, "kube-scheduler")
	}
	access, err := c.User(user.KubeScheduler)
	expect.Must(t, err)
	return Spawn(t, program, nil, "--kubeconfig="+access.Kubeconfig, "--secure-port=0")
}

// The scheduler signs its own certificate, so a kubelet's probe doesn't check it either.
var probeClient = &http.Client{
	Timeout:   30 * time.Second,
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
}

// GetAs requests a path of the scheduler's port with a token, or with none. Any status but 200 is an error.
func (s *Scheduler) GetAs(ctx context.Context, token, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s\n%s", path, response.Status, body)
	}
	return string(body), err
}

// Get is GetAs for an administrator.
func (s *Scheduler) Get(ctx context.Context, path string) (string, error) {
	return s.GetAs(ctx, s.adminToken, path)
}

// Ready runs the chart's readiness probe.
func (s *Scheduler) Ready(ctx context.Context) error {
	return s.probe(ctx, s.container.ReadinessProbe)
}

// Alive runs the chart's startup and liveness probes.
func (s *Scheduler) Alive(ctx context.Context) error {
	return s.probe(ctx, s.container.StartupProbe, s.container.LivenessProbe)
}

func (s *Scheduler) probe(ctx context.Context, probes ...*corev1.Probe) error {
	for _, probe := range probes {
		if _, err := s.GetAs(ctx, "", probe.HTTPGet.Path); err != nil {
			return err
		}
	}
	return nil
}

// Sample is the value of one series.
type Sample struct {
	Labels map[string]string
	Value  float64
}

// Metrics is one scrape, by the metrics' names.
type Metrics map[string][]Sample

// Metrics scrapes the scheduler.
func (s *Scheduler) Metrics(t testing.TB) Metrics {
	t.Helper()
	text, err := s.Get(t.Context(), "/metrics")
	expect.Must(t, err)
	return ParseMetrics(t, text)
}

// ParseMetrics reads a scrape in Prometheus' text format.
func ParseMetrics(t testing.TB, text string) Metrics {
	t.Helper()
	parsed := testutil.NewMetrics()
	expect.Must(t, testutil.ParseMetrics(text, &parsed))
	metrics := Metrics{}
	for name, samples := range parsed {
		for _, sample := range samples {
			labels := map[string]string{}
			for key, value := range sample.Metric {
				labels[string(key)] = string(value)
			}
			metrics[name] = append(metrics[name], Sample{labels, float64(sample.Value)})
		}
	}
	return metrics
}

// Sum adds up a metric's series that have the labels, which are keys and values in turn.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
samples:
	for _, sample := range m[name] {
		for i := 0; i < len(labels); i += 2 {
			if sample.Labels[labels[i]] != labels[i+1] {
				continue samples
			}
		}
		sum += sample.Value
	}
	return sum
}

// Leads reports whether the replica holds the lease.
func (s *Scheduler) Leads(t testing.TB) bool {
	t.Helper()
	return s.Metrics(t).Sum("leader_election_master_status") == 1
}
