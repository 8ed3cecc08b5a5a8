package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// claims describes what is wrong with the pod's claims, on any node.
func (t *podDiagnosis) claims() []Reason {
	var reasons []Reason
	for _, name := range workload.Claims(t.pod) {
		switch claim := cluster.Get[*v1.PersistentVolumeClaim](t.State, t.pod.Namespace, name); {
		case claim == nil:
			reasons = append(reasons, t.missingClaim(name))
		case claim.DeletionTimestamp != nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s is being deleted", name)})
		case claim.Status.Phase == v1.ClaimLost:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s has lost its volume %s", name, claim.Spec.VolumeName)})
		case claim.Status.Phase != v1.ClaimBound && (claim.Spec.VolumeName != "" || !admit.WaitsForConsumer(t.classOf(claim))):
			if why, advice := t.whyUnbindable(claim); why != "" {
				reasons = append(reasons, unbindable(claim, why, advice))
			} else {
				reasons = append(reasons, t.unboundClaim(claim))
			}
		case claim.Spec.VolumeName == "":
		case cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName) == nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s is bound to volume %s, which does not exist", name, claim.Spec.VolumeName)})
		case !metav1.HasAnnotation(claim.ObjectMeta, volume.AnnBindCompleted):
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s is still being bound to volume %s", name, claim.Spec.VolumeName), Temporary: true})
		}
	}
	return reasons
}

// staleClaims describes the claims that are marked for a node which is gone. No other node may then make their volumes.
func (t *podDiagnosis) staleClaims() []Reason {
	var reasons []Reason
	for _, claim := range t.markedClaims() {
		if node := claim.Annotations[volume.AnnSelectedNode]; t.Node(node) == nil {
			reasons = append(reasons, Reason{
				Rule: volumebinding.Name, remedies: remediesOf(releaseClaim(claim, plugin.CostTypo)),
				Text: fmt.Sprintf("claim %s is marked for node %s, which is gone, by its annotation %s", claim.Name, node, volume.AnnSelectedNode),
			})
		}
	}
	return reasons
}

func releaseClaim(claim *v1.PersistentVolumeClaim, cost float64) plugin.Remedy {
	return plugin.Editing(plugin.Remedy{
		Kind: ReleaseClaim, Subject: claim.Name, Cost: cost, Summary: fmt.Sprintf("remove annotation %s from claim %s", volume.AnnSelectedNode, claim.Name),
	}, claim, func(c *v1.PersistentVolumeClaim) { delete(c.Annotations, volume.AnnSelectedNode) })
}

func (e *Explainer) classOf(claim *v1.PersistentVolumeClaim) *storagev1.StorageClass {
	return cluster.Get[*storagev1.StorageClass](e.State, "", volume.GetPersistentVolumeClaimClass(claim))
}

func (t *podDiagnosis) missingClaim(name string) Reason {
	msg := fmt.Sprintf("claim %s does not exist in namespace %s", name, t.pod.Namespace)
	meant, misspelt := text.NearMiss(name, kube.Names(cluster.In[*v1.PersistentVolumeClaim](t.State, t.pod.Namespace)))
	if !misspelt {
		return Reason{Text: msg, advice: fmt.Sprintf("Create PersistentVolumeClaim %s, in the pod's own namespace.", name)}
	}
	return Reason{Text: fmt.Sprintf("%s; did you mean %s?", msg, meant), remedies: remediesOf(plugin.Remedy{
		Kind: CorrectClaim, Subject: name, Cost: plugin.CostTypo, Summary: fmt.Sprintf("mount claim %s in place of %s", meant, name),
		EditPod: func(p *v1.PodTemplateSpec) {
			for _, mounted := range p.Spec.Volumes {
				if source := mounted.PersistentVolumeClaim; source != nil && source.ClaimName == name {
					source.ClaimName = meant
				}
			}
		},
	})}
}

func (t *podDiagnosis) unboundClaim(claim *v1.PersistentVolumeClaim) Reason {
	named, class, classes := volume.GetPersistentVolumeClaimClass(claim), t.classOf(claim), cluster.All[*storagev1.StorageClass](t.State)
	reason := Reason{Text: fmt.Sprintf("claim %s is unbound: ", claim.Name), advice: "The claim's events say more: " + t.kubectl.On("describe", claim)}
	meant, misspelt := text.NearMiss(named, kube.Names(classes))
	switch {
	case claim.Spec.VolumeName != "":
		reason.Text += "it waits for volume " + claim.Spec.VolumeName
		reason.Temporary = cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName) != nil
		return reason
	case class != nil && !admit.MayServe(t.State, class, claim, true):
		reason.Text += fmt.Sprintf("it asks for ReadWriteMany, and %s makes volumes for one node only", class.Provisioner)
	case class != nil && class.Provisioner != volume.NotSupportedProvisioner:
		reason.Text, reason.Temporary = reason.Text+fmt.Sprintf("%s has not yet made its volume", class.Provisioner), true
		return reason
	case class != nil:
		reason.Text += fmt.Sprintf("no volume of class %s matches it, and the class makes none", named)
		return reason
	case named == "":
		reason.Text += "it has no storage class, and no volume matches it"
	case misspelt:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist; did you mean %s?", named, meant)
	case len(classes) == 0:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist, nor does any other", named)
	default:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist; the cluster has %s", named, text.List(kube.Names(classes)))
	}
	if class == nil {
		reason.advice = "" // Its events would only say the same.
	}
	reason.remedies = func() []plugin.Remedy {
		var steps []plugin.Remedy
		for _, class := range classes {
			s := plugin.Remedy{Kind: SetStorageClass, Subject: claim.Name, Cost: plugin.CostGiveUp, Summary: fmt.Sprintf("give claim %s the class %s", claim.Name, class.Name)}
			if class.Name == meant {
				s.Cost = plugin.CostTypo
			} else if class == admit.DefaultClass(t.State) {
				s.Cost = plugin.CostSmall
			}
			// A class that can't give the claim its access modes would leave it as unbound as before.
			if admit.MayServe(t.State, class, claim, class.Name == meant) {
				steps = append(steps, t.setClass(s, claim, class.Name))
			}
		}
		return steps
	}
	if len(classes) > 0 && !slices.ContainsFunc(classes, func(c *storagev1.StorageClass) bool { return admit.MayServe(t.State, c, claim, c.Name == meant) }) {
		reason.advice = fmt.Sprintf("Claim %s asks for ReadWriteMany, which no StorageClass here is known to give. It needs a shared file system, such as NFS.", claim.Name)
	}
	return reason
}

// setClass completes the step that gives a claim a class, in whatever the claim is made from.
func (t *podDiagnosis) setClass(s plugin.Remedy, claim *v1.PersistentVolumeClaim, class string) plugin.Remedy {
	for i, source := range t.pod.Spec.Volumes {
		if source.Ephemeral == nil || ephemeral.VolumeClaimName(t.pod, &t.pod.Spec.Volumes[i]) != claim.Name {
			continue
		}
		s.Summary = fmt.Sprintf("give ephemeral volume %s the class %s", source.Name, class)
		s.EditPod = func(p *v1.PodTemplateSpec) {
			for _, written := range p.Spec.Volumes {
				if written.Name == source.Name && written.Ephemeral != nil && written.Ephemeral.VolumeClaimTemplate != nil {
					written.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName = &class
				}
			}
		}
		return s
	}
	if set, isSet := t.owner.(*appsv1.StatefulSet); isSet {
		for i, template := range set.Spec.VolumeClaimTemplates {
			if workload.StatefulClaimName(&template, t.pod) == claim.Name {
				s.Summary = fmt.Sprintf("give claim template %s the class %s", template.Name, class)
				return plugin.Editing(s, set, func(set *appsv1.StatefulSet) { set.Spec.VolumeClaimTemplates[i].Spec.StorageClassName = &class })
			}
		}
	}
	if claim.Spec.StorageClassName != nil {
		s.Recreate = true
		s.Caution = fmt.Sprintf("a claim's class is fixed, so this saves a new claim to %s, checks it, and then deletes the old one, which has no volume and so no data",
			fix.SavedAs(claim))
	}
	return plugin.Editing(s, claim, func(c *v1.PersistentVolumeClaim) { c.Spec.StorageClassName = &class })
}

// markedClaims returns the pod's claims that have no volume yet, and for which a scheduler has chosen a node.
func (t *podDiagnosis) markedClaims() []*v1.PersistentVolumeClaim {
	return slices.DeleteFunc(workload.ClaimsIn(t.State, t.pod), func(claim *v1.PersistentVolumeClaim) bool {
		return claim.Spec.VolumeName != "" || claim.Annotations[volume.AnnSelectedNode] == ""
	})
}

// unbindableClaims describes the pod's claims that will never get a volume. A scheduler may pass such a pod, and then wait for ever.
func (e *Explainer) unbindableClaims(pod *v1.Pod) []Reason {
	var reasons []Reason
	for _, claim := range workload.ClaimsIn(e.State, pod) {
		if claim.Status.Phase == v1.ClaimBound || claim.Status.Phase == v1.ClaimLost || claim.DeletionTimestamp != nil {
			continue
		}
		if why, advice := e.whyUnbindable(claim); why != "" {
			reasons = append(reasons, unbindable(claim, why, advice))
		}
	}
	return reasons
}

func unbindable(claim *v1.PersistentVolumeClaim, why, advice string) Reason {
	return Reason{Rule: volumebinding.Name, Text: fmt.Sprintf("claim %s is unbound: %s", claim.Name, why), advice: advice}
}

func (e *Explainer) whyUnbindable(claim *v1.PersistentVolumeClaim) (why, advice string) {
	if pv := cluster.Get[*v1.PersistentVolume](e.State, "", claim.Spec.VolumeName); pv != nil {
		return e.whyNotThisVolume(claim, pv)
	}
	class := e.classOf(claim)
	if claim.Spec.VolumeName != "" || e.State.Hides("persistentvolumes") {
		return "", ""
	}
	// With no StorageClass, a volume that is spoken for is beside the point.
	ofClass := cluster.Where(e.State, func(pv *v1.PersistentVolume) bool {
		return volume.GetPersistentVolumeClass(pv) == volume.GetPersistentVolumeClaimClass(claim) && pv.Status.Phase != v1.VolumeBound && (class != nil || pv.Spec.ClaimRef == nil)
	})
	if slices.ContainsFunc(ofClass, func(pv *v1.PersistentVolume) bool { why, _ := e.whyNotThisVolume(claim, pv); return why == "" }) {
		return "", ""
	}
	if len(ofClass) > 0 && (class == nil || class.Provisioner == volume.NotSupportedProvisioner) {
		why, advice = e.whyNotThisVolume(claim, slices.MaxFunc(ofClass, func(a, b *v1.PersistentVolume) int { return a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()) }))
		return why + "; no provisioner makes volumes for it", advice
	} else if class == nil {
		return "", ""
	}
	driver, event := rules.CSIName(class.Provisioner), e.newestWarning(claim)
	switch {
	case event != nil && event.Reason == "ProvisioningFailed":
		return fmt.Sprintf("%s reports: %s", driver, strings.TrimSuffix(event.Message, ".")), "The provisioner's log may say more."
	case admit.WaitsForConsumer(class) && !admit.MayServe(e.State, class, claim, true):
		return fmt.Sprintf("it asks for ReadWriteMany, and %s makes volumes for one node only", driver), "Ask for ReadWriteOnce, or use a shared file system such as NFS."
	case e.lacksDriver(driver):
		return fmt.Sprintf("StorageClass %s needs the CSI driver %s, which no node runs", class.Name, driver), "Install the driver, or give the claim another class."
	}
	return "", ""
}

// whyNotThisVolume returns "" if the claim could be bound to the volume.
func (e *Explainer) whyNotThisVolume(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (why, advice string) {
	ref, wanted, has := pv.Spec.ClaimRef, claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage()
	switch {
	case ref != nil && !volume.IsVolumeBoundToClaim(pv, claim) && pv.Status.Phase != v1.VolumeReleased && (ref.Namespace != claim.Namespace || ref.Name != claim.Name):
		return fmt.Sprintf("volume %s belongs to claim %s/%s", pv.Name, ref.Namespace, ref.Name), ""
	case ref != nil && !volume.IsVolumeBoundToClaim(pv, claim):
		why = fmt.Sprintf("volume %s is Released: its claimRef is of an earlier claim, %s/%s", pv.Name, ref.Namespace, ref.Name)
		kept := pv.DeepCopy()
		kept.Spec.ClaimRef = &v1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: claim.Namespace, Name: claim.Name}
		if change, err := e.kubectl.Patch(pv, kept); err == nil {
			advice = "If this claim is meant to have that one's data, hand the volume to it: " + change.Command
		}
		return why, advice
	case has.Cmp(*wanted) < 0:
		return fmt.Sprintf("it asks for %s, and volume %s has %s", wanted, pv.Name, has), ""
	case !volume.CheckAccessModes(claim, pv):
		return fmt.Sprintf("it asks for %v, and volume %s offers %v", claim.Spec.AccessModes, pv.Name, pv.Spec.AccessModes), ""
	case ref == nil && volume.GetPersistentVolumeClass(pv) != volume.GetPersistentVolumeClaimClass(claim):
		return fmt.Sprintf("its class is %q, and that of volume %s is %q", volume.GetPersistentVolumeClaimClass(claim), pv.Name, volume.GetPersistentVolumeClass(pv)), ""
	}
	return "", ""
}

// lacksDriver reports whether the name is that of a CSI driver, and the nodes show that none runs it.
func (e *Explainer) lacksDriver(name string) bool {
	nodes := cluster.All[*storagev1.CSINode](e.State)
	isCSI := slices.Contains(strings.Split(name, "."), "csi") || cluster.Get[*storagev1.CSIDriver](e.State, "", name) != nil
	return isCSI && len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node *storagev1.CSINode) bool {
		return slices.ContainsFunc(node.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == name })
	})
}

// newestWarning returns the object's last Warning event with one of the reasons, or with any if none is given.
func (e *Explainer) newestWarning(object cluster.Object, reasons ...string) *v1.Event {
	var newest *v1.Event
	for _, event := range e.eventsByName()[cluster.NameOf(object)] {
		if isWarningAbout(event, object) && (len(reasons) == 0 || slices.Contains(reasons, event.Reason)) && (newest == nil || kube.LastSeen(event).After(kube.LastSeen(newest))) {
			newest = event
		}
	}
	return newest
}

func isWarningAbout(event *v1.Event, object cluster.Object) bool {
	about := event.InvolvedObject
	return event.Type == v1.EventTypeWarning && event.Namespace == object.GetNamespace() && about.Name == object.GetName() && about.Kind == cluster.KindOf(object).Name &&
		(cmp.Or(about.UID, object.GetUID()) == object.GetUID() || cluster.IsDraft(object))
}
