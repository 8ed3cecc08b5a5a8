package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// claims words what is wrong with the pod's claims, on any node.
func (t *attempt) claims() []Reason {
	var reasons []Reason
	for _, name := range workload.Claims(t.pod) {
		switch claim := cluster.Get[*v1.PersistentVolumeClaim](t.State, t.pod.Namespace, name); {
		case claim == nil:
			reasons = append(reasons, t.missingClaim(name))
		case claim.DeletionTimestamp != nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s is being deleted", name)})
		case claim.Status.Phase == v1.ClaimLost:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s has lost its volume %s", name, claim.Spec.VolumeName)})
		case claim.Status.Phase != v1.ClaimBound && !workload.WaitsForConsumer(t.classOf(claim)):
			reasons = append(reasons, t.unboundClaim(claim))
		}
	}
	return reasons
}

func (t *attempt) classOf(claim *v1.PersistentVolumeClaim) *storagev1.StorageClass {
	return cluster.Get[*storagev1.StorageClass](t.State, "", volume.GetPersistentVolumeClaimClass(claim))
}

func (t *attempt) missingClaim(name string) Reason {
	msg := fmt.Sprintf("claim %s does not exist in namespace %s", name, t.pod.Namespace)
	meant, slipped := text.NearMiss(name, kube.Names(cluster.Where(t.State, func(c *v1.PersistentVolumeClaim) bool { return c.Namespace == t.pod.Namespace })))
	if !slipped {
		return Reason{Text: msg, advice: fmt.Sprintf("Create PersistentVolumeClaim %s, in the pod's own namespace.", name)}
	}
	return Reason{Text: fmt.Sprintf("%s; did you mean %s?", msg, meant), remedies: just(plugin.Remedy{
		Kind: CorrectClaim, Subject: name, Cost: plugin.CostSlip, Summary: fmt.Sprintf("mount claim %s in place of %s", meant, name),
		EditPod: func(p *v1.PodTemplateSpec) {
			for _, mounted := range p.Spec.Volumes {
				if source := mounted.PersistentVolumeClaim; source != nil && source.ClaimName == name {
					source.ClaimName = meant
				}
			}
		},
	})}
}

func (t *attempt) unboundClaim(claim *v1.PersistentVolumeClaim) Reason {
	named, class, classes := volume.GetPersistentVolumeClaimClass(claim), t.classOf(claim), cluster.All[*storagev1.StorageClass](t.State)
	reason := Reason{Text: fmt.Sprintf("claim %s is unbound: ", claim.Name), advice: "The claim's events say more: " + t.kubectl.On("describe", claim)}
	meant, slipped := text.NearMiss(named, kube.Names(classes))
	switch {
	case claim.Spec.VolumeName != "":
		reason.Text += "it waits for volume " + claim.Spec.VolumeName
		reason.Temporary = cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName) != nil
		return reason
	case class != nil && class.Provisioner != volume.NotSupportedProvisioner:
		reason.Text, reason.Temporary = reason.Text+fmt.Sprintf("%s has not yet made its volume", class.Provisioner), true
		return reason
	case class != nil:
		reason.Text += fmt.Sprintf("no volume of class %s matches it, and the class makes none", named)
		return reason
	case named == "":
		reason.Text += "it has no storage class, and no volume matches it"
	case slipped:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist; did you mean %s?", named, meant)
	case len(classes) == 0:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist, nor does any other", named)
	default:
		reason.Text += fmt.Sprintf("StorageClass %s does not exist; the cluster has %s", named, text.List(kube.Names(classes)))
	}
	reason.remedies = func() []plugin.Remedy {
		var steps []plugin.Remedy
		// Only where the scheduler chooses the volume can it prove that there will be one.
		for _, class := range slices.DeleteFunc(classes, func(c *storagev1.StorageClass) bool { return !workload.WaitsForConsumer(c) }) {
			s := plugin.Remedy{Kind: SetStorageClass, Subject: claim.Name, Cost: plugin.CostGiveUp, Summary: fmt.Sprintf("give claim %s the class %s", claim.Name, class.Name)}
			if class.Name == meant {
				s.Cost = plugin.CostSlip
			} else if class == workload.DefaultClass(t.State) {
				s.Cost = plugin.CostSmall
			}
			if claim.Spec.StorageClassName != nil {
				s.Recreate = true
				s.Caution = "this deletes the claim, which has no volume and so no data, and creates it again"
			}
			steps = append(steps, plugin.Editing(s, claim, func(c *v1.PersistentVolumeClaim) { c.Spec.StorageClassName = &class.Name }))
		}
		return steps
	}
	return reason
}

// volumes words why the pod's claims can't be met on one node.
func (t *attempt) volumes(status *fwk.Status, node *v1.Node) []Reason {
	var reasons []Reason
	var unbound []string
	for _, name := range workload.Claims(t.pod) {
		claim := cluster.Get[*v1.PersistentVolumeClaim](t.State, t.pod.Namespace, name)
		if claim == nil {
			continue
		}
		pv := cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName)
		switch {
		case claim.Spec.VolumeName == "":
			unbound = append(unbound, fmt.Sprintf("%s (%s of class %s)", name, claim.Spec.Resources.Requests.Storage(), volume.GetPersistentVolumeClaimClass(claim)))
		case pv == nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("claim %s is bound to volume %s, which does not exist", name, claim.Spec.VolumeName)})
		case status.Plugin() == volumebinding.Name && volume.CheckNodeAffinity(pv, node.Labels) != nil:
			reasons = append(reasons, Reason{Text: fmt.Sprintf("can't reach volume %s of claim %s, which needs %s", pv.Name, name, describeReach(pv))})
		}
	}
	for _, said := range status.Reasons() {
		switch said {
		case string(volumebinding.ErrReasonBindConflict):
			reasons = append(reasons, Reason{Text: "has no free volume, and can be given none, for claim " + text.List(unbound)})
		case volumebinding.ErrReasonNotEnoughSpace:
			reasons = append(reasons, Reason{Text: "has too little free storage for claim " + text.List(unbound), Temporary: true})
		}
	}
	return reasons
}

func describeReach(pv *v1.PersistentVolume) string {
	var terms []string
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		var needs []string
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			needs = append(needs, need{NodeSelectorRequirement: requirement}.String())
		}
		terms = append(terms, strings.Join(needs, " and "))
	}
	return strings.Join(terms, ", or ")
}
