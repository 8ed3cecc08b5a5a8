package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// devicePluginHints says why nodes lack an extended resource that the pod asks for. It is a hint and not a fix, since
// nothing shows how many devices a plugin would find.
func (t *podDiagnosis) devicePluginHints() []string {
	var hints []string
	requests := resourcehelper.PodRequests(t.pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if _, misspelt := t.wrongName(name); misspelt || !v1helper.IsExtendedResourceName(name) {
			continue
		}
		largest, plugins := t.largest[name], t.devicePlugins(name)
		// The nodes that look as if they have the device come first. If none has any, it could be any node.
		lacking := slices.DeleteFunc(slices.Clone(t.nodes), func(node *v1.Node) bool { return amountOf(node.Status.Allocatable, name) > 0 })
		if likely := slices.DeleteFunc(slices.Clone(lacking), func(node *v1.Node) bool { return !looksEquipped(node, name) }); len(likely) > 0 || !largest.IsZero() {
			lacking = likely
		} else {
			lacking = slices.DeleteFunc(lacking, func(node *v1.Node) bool { return t.ControlPlane.Has(node) && len(t.nodes) > 1 })
		}
		before := len(hints)
		for _, set := range plugins {
			if hint := t.whyNotServing(set, lacking, name); hint != "" {
				hints = append(hints, hint)
			}
		}
		if len(hints) == before && largest.IsZero() && len(plugins) == 0 {
			hints = append(hints, fmt.Sprintf("A node has %s only once a device plugin runs there, and no DaemonSet looks like one.", name))
		}
	}
	return hints
}

// vendorOf returns nvidia for nvidia.com/gpu.
func vendorOf(name v1.ResourceName) string {
	domain, _, _ := strings.Cut(string(name), "/")
	parts := strings.Split(domain, ".")
	return parts[max(len(parts)-2, 0)]
}

func looksEquipped(node *v1.Node, name v1.ResourceName) bool {
	_, had := node.Status.Capacity[name]
	// Feature discovery labels every node, with "false" for those that lack the device.
	marks := append(slices.DeleteFunc(slices.Collect(maps.Keys(node.Labels)), func(key string) bool { return node.Labels[key] == "false" }), node.Name)
	for _, taint := range node.Spec.Taints {
		marks = append(marks, taint.ToString())
	}
	return had || slices.ContainsFunc(marks, func(mark string) bool {
		return strings.Contains(mark, vendorOf(name)) || (acceleratorName.MatchString(string(name)) && acceleratorName.MatchString(mark))
	})
}

// devicePlugins returns the DaemonSets that look like the device plugin for a resource.
func (e *Explainer) devicePlugins(name v1.ResourceName) []*appsv1.DaemonSet {
	describe := func(set *appsv1.DaemonSet) string {
		words := append(text.Map(set.Spec.Template.Spec.Containers, func(c v1.Container) string { return c.Image }), set.Name)
		for _, volume := range set.Spec.Template.Spec.Volumes {
			if volume.HostPath != nil {
				words = append(words, volume.HostPath.Path)
			}
		}
		return strings.Join(words, " ")
	}
	all := cluster.Where(e.State, func(set *appsv1.DaemonSet) bool { return strings.Contains(describe(set), "device-plugin") })
	if own := slices.DeleteFunc(slices.Clone(all), func(set *appsv1.DaemonSet) bool { return !strings.Contains(describe(set), vendorOf(name)) }); len(own) > 0 {
		return own
	}
	return all
}

// whyNotServing says what keeps a device plugin from one of the nodes, or returns "".
func (t *podDiagnosis) whyNotServing(set *appsv1.DaemonSet, nodes []*v1.Node, name v1.ResourceName) string {
	lead := func(node *v1.Node) string {
		return fmt.Sprintf("%s offers no %s, and the device plugin, DaemonSet %s, ", node.Name, name, cluster.NameOf(set))
	}
	// A taint is the likeliest typo, and a selector is often meant to leave nodes out.
	var unselected string
	for _, node := range nodes {
		daemon := &podDiagnosis{Explainer: t.Explainer, pod: workload.NewMaker(t.State, set, &set.Spec.Template).Next(), owner: set}
		barring := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool {
			return !daemon.bars(taint) || rules.IsConditionTaint(taint)
		})
		switch unmet := daemon.selectors(node); {
		case len(unmet) > 0:
			unselected = cmp.Or(unselected, lead(node)+"does not select it: "+strings.TrimSuffix(unmet[0].Text, "?")+".")
		case len(barring) > 0:
			hint := lead(node) + "does not tolerate its taint " + barring[0].ToString() + "."
			if change, err := t.kubectl.Patch(set, workload.Edited(set, workload.Tolerate(barring...))); err == nil {
				hint += " Let it in: " + change.Command
			}
			return hint
		case rules.DaemonShouldRun(klog.Background(), set, node):
			if slices.ContainsFunc(t.Node(node.Name).GetPods(), func(info fwk.PodInfo) bool {
				return rules.DaemonSetControls(set, info.GetPod()) && rules.DaemonServing(info.GetPod())
			}) {
				if !looksEquipped(node, name) {
					continue // The plugin has looked, and nothing says that it should have found one.
				}
				return lead(node) + "runs there. Its log says what it found: " + t.kubectl.On("logs", set)
			}
			return lead(node) + "has no Ready pod there: " + t.kubectl.On("berth explain", set)
		}
	}
	return unselected
}

// deviceClaims describes what is wrong with the pod's ResourceClaims, on any node.
func (t *podDiagnosis) deviceClaims() []Reason {
	var reasons []Reason
	for _, wanted := range t.pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(t.pod, &wanted)
		switch template := wanted.ResourceClaimTemplateName; {
		case err != nil && template != nil && cluster.Get[*resourcev1.ResourceClaimTemplate](t.State, t.pod.Namespace, *template) == nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("ResourceClaimTemplate %s does not exist in namespace %s", *template, t.pod.Namespace)})
		case err != nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("its ResourceClaim for %s has not been made yet", wanted.Name), Temporary: true})
		case name != nil:
			reasons = append(reasons, t.deviceClaim(*name)...)
		}
	}
	return reasons
}

func (t *podDiagnosis) deviceClaim(name string) []Reason {
	claim := cluster.Get[*resourcev1.ResourceClaim](t.State, t.pod.Namespace, name)
	if claim == nil {
		return []Reason{{Text: fmt.Sprintf("ResourceClaim %s does not exist in namespace %s", name, t.pod.Namespace)}}
	}
	var reasons []Reason
	classes := kube.Names(cluster.All[*resourcev1.DeviceClass](t.State))
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly == nil || slices.Contains(classes, request.Exactly.DeviceClassName) {
			continue
		}
		reason := Reason{Text: fmt.Sprintf("ResourceClaim %s asks for DeviceClass %s, which does not exist", name, request.Exactly.DeviceClassName)}
		if meant, misspelt := text.NearMiss(request.Exactly.DeviceClassName, classes); misspelt {
			reason.Text += fmt.Sprintf("; did you mean %s?", meant)
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

// devices describes why a node can't meet the pod's ResourceClaims.
func (t *podDiagnosis) devices(status *fwk.Status, node *v1.Node) []Reason {
	switch status.Message() {
	case "resourceclaim not available on the node":
		return []Reason{{Text: "can't reach the devices that the pod's ResourceClaim holds already"}}
	case "cannot allocate all claims":
		published := cluster.Where(t.State, func(slice *resourcev1.ResourceSlice) bool {
			return ptr.Deref(slice.Spec.NodeName, node.Name) == node.Name
		})
		if len(published) == 0 {
			return []Reason{{Text: "has no devices for a ResourceClaim: no driver has published any for it"}}
		}
		inUse := cluster.Where(t.State, func(claim *resourcev1.ResourceClaim) bool { return claim.Status.Allocation != nil })
		placed := slices.ContainsFunc(t.Node(node.Name).GetPods(), func(info fwk.PodInfo) bool { return len(info.GetPod().Spec.ResourceClaims) > 0 })
		if len(inUse) == 0 && !placed {
			return []Reason{{Text: "has too few devices of the kind that the pod's ResourceClaims ask for"}}
		}
		return []Reason{{Text: "has too few free devices for the pod's ResourceClaims", Temporary: true}}
	}
	return nil
}
