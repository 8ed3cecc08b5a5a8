package e2e

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

var (
	// Every selector in the rules starts with the job, which Prometheus adds and the scheduler does not export.
	selectorPattern = regexp.MustCompile(`(\w+)\{job="berth-\w+"([^}]*)\}`)
	matcherPattern  = regexp.MustCompile(`(\w+)(=~?)"([^"]*)"`)
	metricPattern   = regexp.MustCompile(`\b(berth|scheduler|rest_client|leader_election)_\w+`)
)

// checkAlertsMatch fails for a selector of the job in the alert rules that matches no series of the scrape.
func checkAlertsMatch(t *testing.T, job string, metrics harness.Metrics) {
	rules, err := os.ReadFile(chart.Path(t, "manifests/charts/berth/files/alerts.yaml"))
	expect.Must(t, err)
	checkQueriesMatch(t, string(rules), job, metrics)
}

// checkDashboardMatches does the same for the dashboard's queries.
func checkDashboardMatches(t *testing.T, job string, metrics harness.Metrics) {
	data, err := os.ReadFile(chart.Path(t, "manifests/charts/berth/files/dashboard.json"))
	expect.Must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	expect.Must(t, json.Unmarshal(data, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			checkQueriesMatch(t, target.Expr, job, metrics)
		}
	}
}

func checkQueriesMatch(t *testing.T, queries, job string, metrics harness.Metrics) {
	selectors := slices.DeleteFunc(selectorPattern.FindAllStringSubmatch(queries, -1), func(s []string) bool { return s[1] == "up" })
	if named := metricPattern.FindAllString(queries, -1); len(selectors) == 0 || len(selectors) != len(named) {
		t.Fatalf("%d metrics are named, and %d of them start their selector with the job:\n%s", len(named), len(selectors), queries)
	}
	for _, selector := range selectors {
		if !strings.Contains(selector[0], job) {
			continue
		}
		samples := slices.Clone(metrics[selector[1]])
		for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
			pattern := matcher[3]
			if matcher[2] == "=" {
				pattern = regexp.QuoteMeta(pattern)
			}
			value := regexp.MustCompile("^(" + pattern + ")$")
			samples = slices.DeleteFunc(samples, func(s harness.Sample) bool { return !value.MatchString(s.Labels[matcher[1]]) })
		}
		if len(samples) == 0 {
			t.Errorf("%s exports nothing that matches %s", job, selector[0])
		}
	}
}

// checkScrapers applies what comes with the ServiceMonitor, and scrapes as its account and as others.
func checkScrapers(t *testing.T, c *harness.Cluster, scheduler *harness.Scheduler) {
	rendered, err := chart.Render(t, "serviceMonitor: {enabled: true}", "--show-only", "templates/servicemonitor.yaml")
	expect.Must(t, err)
	documents := slices.DeleteFunc(strings.Split(rendered, "---\n"), func(text string) bool { return strings.Contains(text, "kind: ServiceMonitor") })
	mustKubectl(t, c, strings.Join(documents, "---\n"), "create", "--validate=strict", "-f", "-")
	reader := c.Account(t, "berth-metrics-reader").Config.BearerToken
	stranger := sandboxtest.ServiceAccount(t, c.Cluster, "default", "stranger")

	expect.Eventually(t, func() error {
		_, err := scheduler.GetAs(t.Context(), reader, "/metrics")
		return err
	})
	for _, refused := range []struct{ who, token, path string }{
		{"nobody", "", "/metrics"},
		{"any other account", stranger.Config.BearerToken, "/metrics"},
		{"the metrics reader", reader, "/configz"},
	} {
		if _, err := scheduler.GetAs(t.Context(), refused.token, refused.path); err == nil || !strings.Contains(err.Error(), "403 Forbidden") {
			t.Errorf("%s as %s: got %v, want 403", refused.path, refused.who, err)
		}
	}
	if _, err := scheduler.Get(t.Context(), "/debug/pprof/heap"); err == nil {
		t.Error("profiling is on")
	}
}
