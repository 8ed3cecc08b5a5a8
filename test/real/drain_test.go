package real

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/test/expect"
)

const servicePort = "8099"

// testDrain plays kube-proxy, which these nodes lack: each request goes to an endpoint that the Service has just then.
func testDrain(t *testing.T, tn tenant) {
	site := tn.app("site", nil, "16Mi", "serve", ":"+servicePort)
	site.Spec.HostNetwork = true
	site.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.Parse(servicePort)}}}
	tn.deploy(t, 1, site)
	tn.Kubectl(t, "", "-n", tn.namespace, "expose", "deployment/site", "--port", servicePort)
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	request := func() error {
		list, err := tn.Client.DiscoveryV1().EndpointSlices(tn.namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if *endpoint.Conditions.Ready {
					response, err := client.Get("http://" + net.JoinHostPort(endpoint.Addresses[0], servicePort))
					if err != nil {
						return err
					}
					return response.Body.Close()
				}
			}
		}
		return errors.New("the Service has no ready endpoint")
	}
	expect.Eventually(t, request)

	from := tn.pods(t, "site")[0].Spec.NodeName
	draining, drained := context.WithCancel(t.Context())
	go func() {
		defer drained()
		out, err := tn.KubectlBerth(t, "drain", from, "--apply", "--delete-local-data")
		if t.Log(out); err != nil {
			t.Error(err)
		}
	}()
	requests := 0
	for ; draining.Err() == nil; time.Sleep(20 * time.Millisecond) {
		requests++
		if err := request(); err != nil {
			t.Errorf("request %d: %v", requests, err)
		}
	}
	t.Logf("%d requests were sent", requests)
	// The old pod's object may outlast its containers by a moment.
	pods := slices.DeleteFunc(tn.pods(t, "site"), func(pod corev1.Pod) bool { return podutil.IsPodTerminal(&pod) })
	if len(pods) != 1 || pods[0].Spec.NodeName == from {
		t.Errorf("site has %d pods, the first on %s, after a drain of %s", len(pods), pods[0].Spec.NodeName, from)
	}
	tn.Kubectl(t, "", "uncordon", from)
}
