package integration

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

// Kubernetes keeps a preemptor out of the queue until it has turned to the last victim, and then waits for that pod's deletion.
func TestAPreemptorIsTriedAgainIfItsVictimsLeaveFirst(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Options{APIServerFlags: []string{"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,Priority"}})
	c := connect(t, box.Config)
	a, b := kit.Pod("victim-a", "2", "").Node("n").Obj(), kit.Pod("victim-b", "2", "").Node("n").Obj()
	c.create(kit.Node("n", "4", "8Gi").Obj(), a, b)

	proceed, restConfig := make(chan struct{}), rest.CopyConfig(c.config)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(request *http.Request) (*http.Response, error) {
			if strings.Contains(request.URL.Path, "/pods/victim-") {
				<-proceed
			}
			return next.RoundTrip(request)
		})
	})
	c.startBerth(restConfig)
	urgent := c.submitToWait(kit.Pod("urgent", "4", "").Priority(1000).Obj(), "Insufficient cpu")
	c.delete(a)
	c.delete(b)
	// Once a later pod is bound, the scheduler has seen both deletions.
	c.submit(kit.Pod("later", "", "").Obj(), "n")
	close(proceed)
	c.expectOn(urgent, "n")
}
