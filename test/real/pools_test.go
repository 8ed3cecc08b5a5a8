//go:build linux

package real

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const pool = `
apiVersion: berth.dev/v1alpha1
kind: DedicatedPool
metadata: {name: search}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/hostname: narrow}}
  members:
  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
`

func testPool(t *testing.T, owner tenant) {
	outsider := newTenant(t, owner.Cluster)
	owner.Kubectl(t, fmt.Sprintf(pool, owner.namespace), "apply", "--filename=-")
	owner.Kubectl(t, "", "taint", "node", "narrow", "dedicated=search:NoSchedule")
	defer owner.Kubectl(t, "", "taint", "node", "narrow", "dedicated-")
	defer owner.Kubectl(t, "", "delete", "dedicatedpool", "search")
	owner.Kubectl(t, "", "wait", "dedicatedpool/search", "--for=jsonpath={.status.readyNodes}=1", "--timeout=4m")

	// Only the pool lets this pod past the taint, so once it runs the scheduler knows the pool.
	owner.createPod(t, owner.app("first", owner.Narrow, "16Mi"))
	owner.expect(t, "first", states{"Running on narrow": 1})
	owner.deploy(t, 2, owner.app("member", nil, "16Mi"))
	owner.expect(t, "member", states{"Running on narrow": 2})

	tolerating := func(template corev1.PodTemplateSpec) corev1.PodTemplateSpec {
		template.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Value: "search"}}
		return template
	}
	outsider.deploy(t, 2, tolerating(owner.app("anywhere", nil, "16Mi")))
	outsider.createPod(t, tolerating(owner.app("pinned", owner.Narrow, "16Mi")))
	outsider.expect(t, "anywhere", states{"Running on worker": 2})
	outsider.expect(t, "pinned", states{"Refused: dedicated pool": 1})
}
