package controller_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
)

// policyDiscovery is asked once in each refresh.
const policyDiscovery = "/apis/admissionregistration.k8s.io/v1"

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// intercepted returns the administrator's access. If answer returns a response, the server never sees the request.
func (f *fixture) intercepted(answer func(*http.Request) *http.Response) sandbox.Access {
	config := rest.CopyConfig(f.cluster.Config)
	config.Wrap(func(server http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if response := answer(request); response != nil {
				return response, nil
			}
			return server.RoundTrip(request)
		})
	})
	return sandbox.Access{Config: config}
}

func respond(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

// testWrongAnswers gives a running controller what a restarting API server would.
func testWrongAnswers(f *fixture) {
	const taint = "dedicated=steady:NoSchedule"
	f.create(newPool("steady", v1alpha1.EnforcementDeny), newNode("steady-1", labelSet{"pool": "steady"}))
	var mu sync.Mutex
	var requests, deletes int
	script := map[string][]*http.Response{}
	controller := f.run(f.intercepted(func(request *http.Request) *http.Response {
		mu.Lock()
		defer mu.Unlock()
		if request.URL.Path == policyDiscovery {
			requests++
		}
		if request.Method == http.MethodDelete {
			deletes++
		}
		key := request.Method + " " + request.URL.Path
		if len(script[key]) == 0 {
			return nil
		}
		response := script[key][0]
		script[key] = script[key][1:]
		return response
	}))
	f.awaitCondition("steady", atAdmission)
	logged := len(controller.log.String())

	// play returns once the answers are used up and the controller has refreshed twice more.
	play := func(key string, answers []*http.Response, trigger func()) {
		mu.Lock()
		script[key] = answers
		mu.Unlock()
		trigger()
		var until int
		expect.Eventually(f, func() error {
			mu.Lock()
			defer mu.Unlock()
			if len(script[key]) > 0 || until == 0 {
				until = requests + 2
			}
			if requests < until {
				return fmt.Errorf("%d answers to %s are left", len(script[key]), key)
			}
			return nil
		})
	}
	codes := func(codes ...int) (responses []*http.Response) {
		for _, code := range codes {
			responses = append(responses, respond(code, ""))
		}
		return responses
	}
	play("GET "+policyDiscovery, codes(slices.Concat([]int{404}, slices.Repeat([]int{503}, 15), []int{404, 404})...), func() {})
	denied := respond(201, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "status": {"allowed": false}}`)
	play("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", []*http.Response{denied}, func() {})
	for _, change := range []string{"condition changed", "Set the node's taints", "Checked rights", "is not served"} {
		if strings.Contains(controller.log.String()[logged:], change) {
			f.Errorf("a wrong answer was believed: the log has %q", change)
		}
	}

	// Only the controller taints a node that its kubelet labels into the pool.
	kubelet, err := f.cluster.User("system:node:steady-2", "system:nodes")
	expect.Must(f, err)
	f.create(newNode("steady-2", nil))
	play("PATCH /api/v1/nodes/steady-2", codes(404, 409), func() {
		_, err := kubelet.Client.CoreV1().Nodes().Patch(f.Context(), "steady-2", "application/merge-patch+json", []byte(`{"metadata":{"labels":{"pool":"steady"}}}`), metav1.PatchOptions{})
		expect.Must(f, err)
	})
	f.awaitTaints(map[string]string{"steady-1": added(taint), "steady-2": added(taint)})

	play("PATCH /apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/berth-guard-steady", codes(404, 404, 404), func() {
		f.create(newNode("steady-3", labelSet{"pool": "steady"}))
	})
	expect.Eventually(f, func() error {
		if _, _, err := f.tryPod(f.cluster.Access, newPod("default", "p", onNode("steady-3"))); err == nil {
			return errors.New("the guard does not know the new node")
		}
		return nil
	})
	controller.stop()
	if deletes > 0 {
		f.Errorf("the controller deleted %d policies", deletes)
	}
}

// testIdle waits for five refreshes in a row with no pass of either loop.
func testIdle(f *fixture) {
	f.create(newPool("idle", v1alpha1.EnforcementDeny), newNode("idle-1", labelSet{"pool": "idle"}))
	var refreshes atomic.Int64
	f.run(f.intercepted(func(request *http.Request) *http.Response {
		if request.URL.Path == policyDiscovery {
			refreshes.Add(1)
		}
		return nil
	}))
	f.awaitCondition("idle", atAdmission)
	var passes float64
	var quietSince int64
	expect.Eventually(f, func() error {
		if now := f.metric("controller_runtime_reconcile_total"); now != passes {
			passes, quietSince = now, refreshes.Load()
		}
		if passes == 0 || refreshes.Load() < quietSince+5 {
			return fmt.Errorf("the loops keep running: %v passes", passes)
		}
		return nil
	})
}

// metric adds up the series of one of the controller's counters or gauges that have all of the label values.
func (f *fixture) metric(name string, values ...string) (total float64) {
	families, err := metrics.Registry.Gather()
	expect.Must(f, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			var labels []string
			for _, label := range series.GetLabel() {
				labels = append(labels, label.GetValue())
			}
			if family.GetName() == name && !slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(labels, value) }) {
				total += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return total
}

// testOutdatedPolicies starts from policies with one binding that matches every namespace, as an older release stored
// them. While the controller replaces them, outsiders must be denied and members given the toleration throughout.
func testOutdatedPolicies(f *fixture) {
	pool := newPool("upgrade", v1alpha1.EnforcementDeny)
	pool.Spec.Members = append(pool.Spec.Members, v1alpha1.Member{NamespaceSelector: &v1alpha1.Selector{MatchLabels: valueSet{"upgrade": ""}}})
	f.create(pool, newNamespace("upgrade-a", labelSet{"team": "upgrade"}), newNamespace("upgrade-b", labelSet{"upgrade": ""}))
	for _, policy := range admission.DefaultSettings("elsewhere").Policies(admission.Compile([]*v1alpha1.DedicatedPool{pool})[0], nil, true) {
		binding := policy.Bindings[len(policy.Bindings)-1]
		if mutating, ok := binding.(*admissionv1.MutatingAdmissionPolicyBinding); ok {
			mutating.Spec.MatchResources = nil
		}
		f.create(policy.Definition, binding)
	}
	own := tolerationOf(dedicated("upgrade"))
	holds := func() error {
		if _, _, err := f.tryPod(f.cluster.Access, newPod("default", "p", tolerating(own))); err == nil {
			return errors.New("an outsider is admitted")
		}
		for _, namespace := range []string{"upgrade-a", "upgrade-b"} {
			if admitted, _, err := f.tryPod(f.cluster.Access, newPod(namespace, "p")); err != nil || !slices.Contains(admitted.Spec.Tolerations, own) {
				return fmt.Errorf("a member in %s has no toleration: %w", namespace, err)
			}
		}
		return nil
	}
	expect.Eventually(f, holds)

	f.run(f.cluster.Access)
	expect.Eventually(f, func() error {
		expect.Must(f, holds())
		expect.Must(f, f.admin.Get(f.Context(), client.ObjectKeyFromObject(pool), pool))
		if len(pool.Status.Conditions) == 0 || pool.Status.Conditions[0].Reason != v1alpha1.ReasonAtAdmission {
			return fmt.Errorf("the pool has %+v", pool.Status.Conditions)
		}
		return holds()
	})
}
