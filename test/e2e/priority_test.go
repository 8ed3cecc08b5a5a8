package e2e

import (
	"fmt"
	"testing"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

func TestRequestsHaveTheControlPlanesPriority(t *testing.T) {
	c := harness.Start(t, harness.Sandbox)
	c.Install(t, withoutOwnPods)
	for _, account := range []string{"berth-scheduler", "berth-controller"} {
		client, err := rest.HTTPClientFor(c.Account(t, account).Config)
		expect.Must(t, err)
		lease := "/apis/coordination.k8s.io/v1/namespaces/" + harness.Namespace + "/leases/" + account
		for path, want := range map[string]string{lease: "leader-election", "/api/v1/nodes": "workload-high", "/version": "workload-high"} {
			expect.Eventually(t, func() error {
				level, err := c.Client.FlowcontrolV1().PriorityLevelConfigurations().Get(t.Context(), want, metav1.GetOptions{})
				if err != nil {
					return err
				}
				response, err := client.Get(c.Config.Host + path)
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID) != string(level.UID) {
					return fmt.Errorf("%s's request for %s is not at the level %s", account, path, want)
				}
				return nil
			})
		}
	}
}
