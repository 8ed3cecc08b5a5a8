package cli_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/test/expect"
)

const (
	withBerth = "schedulerName: berth"
	onHost    = `[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: other}}}]`
	localDisk = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner,
  volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS},
  spec: {storageClassName: local, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}}}`
	ownNamespace = `namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}`
)

func app(spec, container string) string { return controller("Deployment", "app", 1, spec, container) }

func claim(class string) string {
	return `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: $NS},
  spec: {storageClassName: ` + class + `, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
}

func spread(key, app string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{maxSkew: 1, topologyKey: %s, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: %s}}}]", key, app)
}

// testFixes applies each kind of fix, on each kind of owner, and sees the pod run where explain said.
func testFixes(l lab) {
	type kinds = []explain.Kind
	worker, master := node("n1", "", ""), node("n1", masterLabel, masterTaint)
	tainted := node("n1", "", "taints: [{key: team, value: red, effect: NoSchedule}]")
	pooled := node("n1", "labels: {pool: p}", "")
	closed := node("closed", "", "taints: [{key: other, effect: NoExecute}]")
	for i, test := range []struct {
		name     string
		cluster  []string
		workload string
		verdict  explain.Verdict
		want     kinds
	}{
		{"two changes at once", []string{master}, app("nodeSelector: {beta.kubernetes.io/arch: amd64}", ""), explain.Never, kinds{explain.UseScheduler, explain.CorrectSelector}},
		{"misspelt scheduler", []string{worker}, pod("app", "schedulerName: berht", ""), explain.NoScheduler, kinds{explain.UseScheduler}},
		{"gate", []string{worker}, app("schedulingGates: [{name: example.com/quota}]", ""), explain.Gated, kinds{explain.RemoveGates}},
		{"misspelt affinity", []string{node("n1", "labels: {disk: nvme}", "")}, controller("StatefulSet", "app", 1, `affinity: {nodeAffinity: {
  requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: In, values: [nmve]}]}]}}}`, ""),
			explain.Never, kinds{explain.CorrectSelector}},
		{"drop selector", []string{worker}, controller("ReplicaSet", "app", 1, "nodeSelector: {disk: ssd}", ""), explain.Never, kinds{explain.DropSelector}},
		{"label node", []string{worker}, app("nodeSelector: {disk: ssd}", ""), explain.Never, kinds{explain.LabelNode}},
		{"toleration's value", []string{tainted}, `{apiVersion: batch/v1, kind: Job, metadata: {name: app, namespace: $NS}, spec: {template: {metadata: {labels: {app: app}},
  spec: ` + podSpec("restartPolicy: Never, tolerations: [{key: team, value: blue}]", "") + `}}}`, explain.Never, kinds{explain.CorrectToleration}},
		{"toleration's effect", []string{tainted}, app("tolerations: [{key: team, value: red, effect: NoExecute}]", ""), explain.Never, kinds{explain.CorrectToleration}},
		{"no toleration", []string{tainted}, pod("app", withBerth, ""), explain.Never, kinds{explain.AddToleration}},
		{"cordon", []string{node("n1", "", "unschedulable: true")}, app("", ""), explain.NotNow, kinds{explain.Uncordon}},
		{"request", []string{worker, pod("other", "nodeName: n1", `resources: {requests: {cpu: "3"}}`)}, app("", `resources: {requests: {cpu: "2"}}`), explain.NotNow, kinds{explain.LowerResources}},
		{"limit on a master", []string{master, closed}, pod("app", "schedulerName: strict", "resources: {requests: {memory: 1Gi}, limits: {memory: 6Gi}}"), explain.Never, kinds{explain.LowerResources}},
		{"headroom", []string{node("n1", masterLabel+`, annotations: {berth.dev/max-utilization-percent: "80"}`, masterTaint)}, app(withBerth, "resources: {limits: {memory: 6Gi}}"), explain.Never, kinds{"RaiseHeadroom"}},
		{"memory limit", []string{master}, app("schedulerName: strict", ""), explain.Never, kinds{"SetMemoryLimit"}},
		{"annotation", []string{node("n1", "annotations: {berth.dev/pod-ips: many}", "")}, app(withBerth, ""), explain.Never, kinds{"RemoveAnnotation"}},
		{"join by namespace", []string{pooled, pool("p", "members: [{namespaceSelector: {matchLabels: {team: $NS}}}]")}, app(withBerth, ""), explain.Never, kinds{"JoinPool"}},
		{"join by pod", []string{pooled, pool("p", "members: [{"+ownNamespace+", podSelector: {matchLabels: {tier: db}}}]")}, app(withBerth, ""), explain.Never, kinds{"JoinPool"}},
		{"open pool", []string{pooled, pool("p", "")}, app(withBerth, ""), explain.Never, kinds{"OpenPool"}},
		{"spill", []string{worker, pool("p", "placement: Required, members: [{"+ownNamespace+"}]")}, app(withBerth, ""), explain.Never, kinds{"AllowSpill"}},
		{"host port", []string{worker, pod("other", "nodeName: n1", "ports: [{containerPort: 80, hostPort: 80}]")}, app("", "ports: [{containerPort: 80, hostPort: 80}]"), explain.NotNow, kinds{explain.DropHostPort}},
		{"affinity", []string{worker}, app("affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+onHost+"}}", ""), explain.Never, kinds{explain.RelaxAffinity}},
		{"anti-affinity", []string{worker, pod("other", "nodeName: n1", "")}, app("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+onHost+"}}", ""), explain.NotNow, kinds{explain.RelaxAffinity}},
		{"spread", []string{worker}, app(spread("rack", "app"), ""), explain.Never, kinds{explain.RelaxSpread}},
		{"topology key", []string{node("n1", "labels: {topology.kubernetes.io/zone: a}", "")}, app(spread("failure-domain.beta.kubernetes.io/zone", "app"), ""), explain.Never, kinds{explain.CorrectTopologyKey}},
		{"claim's name", []string{worker, localDisk, claim("local")}, app("volumes: [{name: v, persistentVolumeClaim: {claimName: dtaa}}]", ""), explain.Never, kinds{explain.CorrectClaim}},
		{"claim's class", []string{worker, localDisk, claim("locl")}, app("volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]", ""), explain.Never, kinds{explain.SetStorageClass}},
		{"claim template's class", []string{worker, localDisk}, strings.Replace(controller("StatefulSet", "app", 1, "", ""), "replicas: 1,",
			"volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: locl, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],", 1),
			explain.Never, kinds{explain.SetStorageClass}},
		{"stale selected-node", []string{worker, localDisk, strings.Replace(claim("local"), "name: data,", "name: data, annotations: {volume.kubernetes.io/selected-node: gone},", 1)},
			app("volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]", ""), explain.Never, kinds{explain.ReleaseClaim}},
		{"class's name", []string{worker}, app("priorityClassName: system-cluster-critcal", ""), explain.NotCreated, kinds{explain.CorrectClass}},
		{"new node", []string{master}, app(withBerth, "securityContext: {privileged: true}"), explain.Never, kinds{explain.AddNode}},
		{"no address", []string{node("tiny", "", "podCIDR: 10.0.0.0/31"), master}, app("", "resources: {requests: {memory: 64Mi}}"), explain.NoAddress, kinds{explain.UseScheduler}},
		{"no address, by name", []string{node("tiny", "", "podCIDR: 10.0.0.0/31"), worker}, pod("app", withBerth+", nodeName: tiny", ""), explain.NoAddress, kinds{explain.Reschedule}},
	} {
		l.Run(test.name, func(t *testing.T) {
			l, namespace := lab{t, l.Cluster}, fmt.Sprint("fix-", i)
			defer l.clear(namespace)
			l.create(namespace, test.cluster...)
			l.settle()
			l.create(namespace, test.workload)

			var chosen explain.Fix
			expect.Eventually(t, func() error {
				// Until the controller has made its pod, explain makes one up.
				if test.verdict != explain.NotCreated && !slices.ContainsFunc(l.pods(namespace), func(pod v1.Pod) bool { return pod.Labels["app"] == "app" }) {
					return errors.New("the pod has not been created")
				}
				explanations := l.explain("-n", namespace)
				if len(explanations) != 1 || explanations[0].Verdict != test.verdict {
					return fmt.Errorf("want one pod that is %s, got %+v", test.verdict, explanations)
				}
				at := slices.IndexFunc(explanations[0].Fixes, func(f explain.Fix) bool { return slices.Equal(f.Kinds, test.want) })
				if at < 0 {
					return fmt.Errorf("no fix of kinds %v in %+v", test.want, explanations[0])
				}
				chosen = explanations[0].Fixes[at]
				return nil
			})
			for _, change := range chosen.Changes {
				l.apply(change)
			}
			if slices.Contains(chosen.Kinds, explain.AddNode) {
				l.create(namespace, node(chosen.Node, "", ""))
			}
			expect.Eventually(t, func() error {
				pods := l.pods(namespace)
				if slices.ContainsFunc(pods, func(pod v1.Pod) bool {
					return pod.Labels["app"] == "app" && pod.Spec.NodeName == chosen.Node && pod.Status.Phase != v1.PodPending
				}) {
					return nil
				}
				return fmt.Errorf("the pod did not start on %s after %q: %+v", chosen.Node, chosen.Summary, pods)
			})
		})
	}
}

// testDryRunComesFirst has the API server refuse a pod's replacement after the fix was printed.
func testDryRunComesFirst(l lab) {
	const ns = "dry-run"
	defer l.clear(ns)
	l.create(ns, node("n1", "", ""), pod("app", "nodeSelector: {kubernetes.io/arch: x86_64}", ""))
	var fixes []explain.Fix
	expect.Eventually(l.T, func() error {
		if fixes = l.explain("-n", ns)[0].Fixes; len(fixes) == 0 || fixes[0].Kinds[0] != explain.CorrectSelector {
			return fmt.Errorf("the fixes are %+v", fixes)
		}
		return nil
	})
	l.create(ns, "{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {pod-security.kubernetes.io/enforce: restricted}}}")
	before := l.pods(ns)[0]
	expect.Eventually(l.T, func() error {
		probe := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: before.Spec}
		if _, err := l.Client.CoreV1().Pods(ns).Create(l.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
			return errors.New("the label is not enforced yet")
		}
		return nil
	})
	if err := l.paste(fixes[0].Changes[0].Command); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
		l.Errorf("the command gave %v, want the dry run's refusal", err)
	}
	if after := l.pods(ns); len(after) != 1 || after[0].UID != before.UID || after[0].DeletionTimestamp != nil {
		l.Errorf("the pod did not stay: %+v", after)
	}
}
