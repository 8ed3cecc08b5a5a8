package explain

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	// ruleSchedulerName is the one rule that is no plugin's.
	ruleSchedulerName = "SchedulerName"
	ruleGates         = names.SchedulingGates

	alphaPrefix = "scheduler.alpha.kubernetes.io/"
)

// blockers returns what is in the pod's way whatever the node.
func (t *podDiagnosis) blockers() []Reason {
	all := slices.Clone(t.typos())
	if refusal := workload.RefusalOf(t.pod); refusal != nil {
		all = append(all, t.refused(refusal))
	}
	if why := t.Unserved(t.pod); why != "" {
		all = append(all, t.unserved(why))
	}
	// Several plugins report the same bad claim.
	addNew := func(reasons []Reason) {
		for _, reason := range reasons {
			if !slices.ContainsFunc(all, func(known Reason) bool { return known.Text == reason.Text }) {
				all = append(all, reason)
			}
		}
	}
	for _, status := range t.diagnosis.Blockers {
		var reasons []Reason
		switch status.Plugin() {
		case names.SchedulingGates:
			reasons = t.gates()
		case names.VolumeBinding, names.VolumeRestrictions, names.VolumeZone, names.NodeVolumeLimits:
			reasons = t.claims()
		case names.DynamicResources:
			reasons = t.deviceClaims()
		case names.NodeAffinity:
			reasons = []Reason{{Text: "its node affinity names no node that every term allows"}}
		}
		// Validation has said what is wrong with a rule that a plugin can't parse.
		if len(reasons) > 0 || workload.RefusalOf(t.pod) == nil {
			addNew(withRule(status, reasons))
		}
	}
	addNew(t.unbindableClaims(t.pod))
	return append(all, t.staleClaims()...)
}

func (t *podDiagnosis) unserved(why string) Reason {
	name := t.pod.Spec.SchedulerName
	reason := Reason{Rule: ruleSchedulerName, Text: why}
	if why == t.StockStopped {
		reason.advice = "See why kube-scheduler has stopped, on a control-plane node: its pod's log, or that of the service which runs it."
		return reason
	}
	known := append([]string{v1.DefaultSchedulerName}, t.ProfileNames()...)
	meant, misspelt := text.NearMiss(name, known)
	if t.IsBerth(name) {
		known, misspelt = known[:1], false
		reason.advice = "Start or install Berth, and the pod needs no change of scheduler."
	} else if misspelt {
		reason.Text += fmt.Sprintf("; did you mean %s?", meant)
	}
	reason.remedies = func() []plugin.Remedy {
		return text.Map(known, func(name string) plugin.Remedy {
			use := t.useScheduler(name)
			if misspelt && name == meant {
				use.Cost = plugin.CostTypo
			}
			return use
		})
	}
	return reason
}

func (t *podDiagnosis) useScheduler(name string) plugin.Remedy {
	use := plugin.Remedy{Kind: UseScheduler, Subject: name, Cost: plugin.CostSmall, Summary: "set schedulerName: " + name, EditPod: workload.UseScheduler(name)}
	if t.IsBerth(name) && t.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: name}}) != "" {
		use.Cost, use.Caution = plugin.CostPolicy+plugin.CostTypo/2, "this needs Berth, which was not seen running in this cluster"
	}
	return use
}

func (t *podDiagnosis) gates() []Reason {
	gates := text.List(text.Map(t.pod.Spec.SchedulingGates, func(gate v1.PodSchedulingGate) string { return gate.Name }))
	return []Reason{{
		Text: "held by scheduling gate " + gates, Temporary: true,
		remedies: remediesOf(plugin.Remedy{
			Kind: RemoveGates, Cost: plugin.CostTypo, Summary: "remove scheduling gate " + gates,
			Caution: "whatever set the gate normally removes it, and may be waiting for quota or approval",
			EditPod: func(p *v1.PodTemplateSpec) { p.Spec.SchedulingGates = nil },
		}),
	}}
}

// successors are the fields that took over from the alpha annotations.
var successors = map[string]string{
	"affinity":     "spec.affinity",
	"tolerations":  "spec.tolerations",
	"name":         "spec.schedulerName",
	"critical-pod": "spec.priorityClassName",
}

// hints returns what looks wrong in a pod but refuses no node.
func (e *Explainer) hints(pod *v1.Pod) []string {
	var hints []string
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		if name, alpha := strings.CutPrefix(key, alphaPrefix); alpha {
			hint := fmt.Sprintf("Nothing reads the pod's annotation %s any more", key)
			if field := successors[name]; field != "" {
				hint += ": use " + field
			}
			hints = append(hints, hint+".")
		}
	}
	if name := pod.Spec.SchedulerName; name != v1.DefaultSchedulerName && !e.IsBerth(name) {
		hints = append(hints, fmt.Sprintf("The rules of scheduler %q are unknown, so these are kube-scheduler's answers.", name))
	}
	return hints
}

// lastRefusal returns what the running scheduler wrote on a pod that it could not place.
func lastRefusal(pod *v1.Pod) string {
	if _, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); condition != nil && condition.Status == v1.ConditionFalse {
		return condition.Message
	}
	return ""
}

// explainRefused covers the pods that the API server does not create.
func (e *Explainer) explainRefused(x *Explanation, pods []*v1.Pod, findFixes bool) {
	t := e.diagnose(pods[0])
	x.Verdict, x.Summary = NotCreated, "is never created: the API server refuses it"
	x.Blockers = t.blockers()
	groups := e.groupNodes(pods)
	// The nodes matter only if they would refuse it too.
	if !slices.ContainsFunc(groups, func(g NodeGroup) bool { return len(g.Reasons) == 0 }) {
		x.Nodes = groups
	}
	x.advise(x.Blockers)
	// What was only reported can't be run again, so no change can be proved to get past it.
	if findFixes && workload.RefusalOf(t.pod).Rule != admit.FailedCreate {
		x.Fixes = e.newSearch(pods).fixes(nil, groups)
	}
}

// refused describes the API server's refusal of the pod.
func (t *podDiagnosis) refused(refusal *admit.Refusal) Reason {
	reason := Reason{Rule: string(refusal.Rule), Text: refusal.Text}
	namespace := t.pod.Namespace
	switch refusal.Rule {
	case admit.Validation:
		reason.remedies = t.raiseLimits
	case admit.LimitRanger:
		reason.advice = "The namespace's bounds and defaults are in: " + t.kubectl.Command("describe", "limitrange", "-n", namespace)
		reason.remedies = t.meetLimitRange
	case admit.ResourceQuota:
		reason.advice = "The namespace's quotas and their use are in: " + t.kubectl.Command("describe", "resourcequota", "-n", namespace)
		reason.remedies = t.meetQuota
	case admit.PodSecurity:
		reason.advice = fmt.Sprintf("The level is set by label %s of namespace %s. A pod that needs its privileges belongs in a namespace that allows them.",
			podsecurity.EnforceLevelLabel, namespace)
		reason.remedies = remediesOf(restrict)
	case admit.Priority:
		t.suggestClass(&reason, "PriorityClass", t.pod.Spec.PriorityClassName, kube.Names(admit.PriorityClasses(t.State)),
			func(spec *v1.PodSpec, name string) { spec.PriorityClassName = name })
	case admit.RuntimeClass:
		t.suggestClass(&reason, "RuntimeClass", ptr.Deref(t.pod.Spec.RuntimeClassName, ""), kube.Names(cluster.All[*nodev1.RuntimeClass](t.State)),
			func(spec *v1.PodSpec, name string) { spec.RuntimeClassName = &name })
	case admit.PoolEnforcement:
		reason.advice = "Only an entry under the pool's spec.members makes a pod a member. A toleration with no key tolerates every taint."
		reason.remedies = t.dropPoolTolerations
	case admit.FailedCreate:
		if account := missingAccount.FindStringSubmatch(refusal.Text); account != nil {
			reason.advice = "Correct serviceAccountName, or create the account: " + t.kubectl.Command("create", "serviceaccount", account[1], "-n", namespace)
		}
		if strings.Contains(refusal.Text, "violates PodSecurity") {
			reason.advice = fmt.Sprintf("No label of namespace %s sets that level, so it is the API server's default, as on Talos. The namespace's label %s overrides it.",
				namespace, podsecurity.EnforceLevelLabel)
		}
	}
	return reason
}

var missingAccount = regexp.MustCompile(`serviceaccount "([a-z0-9][a-z0-9.-]*)" not found`)

func (t *podDiagnosis) suggestClass(reason *Reason, kind, written string, known []string, set func(*v1.PodSpec, string)) {
	if slices.Contains(known, written) {
		return
	}
	meant, misspelt := text.NearMiss(written, known)
	if !misspelt {
		reason.advice = fmt.Sprintf("Create %s %s, or name one that exists.", kind, written)
		if !t.State.Observed {
			reason.advice += " If the cluster has it, add it to the files."
		}
		return
	}
	reason.Text += fmt.Sprintf("; did you mean %s?", meant)
	reason.remedies = remediesOf(plugin.Remedy{
		Kind: CorrectClass, Subject: kind, Cost: plugin.CostTypo, Summary: fmt.Sprintf("use %s %s in place of %s", kind, meant, written),
		EditPod: func(p *v1.PodTemplateSpec) { set(&p.Spec, meant) },
	})
}

// resize returns the edit that sets some requests and limits, by container.
func resize(sizes map[string]v1.ResourceRequirements) func(*v1.PodTemplateSpec) {
	merge := func(list *v1.ResourceList, changes v1.ResourceList) {
		if len(changes) > 0 {
			*list = quotamath.Add(*list, nil)
			maps.Copy(*list, changes)
		}
	}
	return func(p *v1.PodTemplateSpec) {
		for container, resources := range resourcesIn(&p.Spec) {
			merge(&resources.Requests, sizes[container].Requests)
			merge(&resources.Limits, sizes[container].Limits)
		}
	}
}

// resized is the step that makes the change to each container's requests and limits, unless that alters none.
func (t *podDiagnosis) resized(step plugin.Remedy, change func(requests, limits v1.ResourceList)) []plugin.Remedy {
	sizes := map[string]v1.ResourceRequirements{}
	altered := func(before, after v1.ResourceList) v1.ResourceList {
		maps.DeleteFunc(after, func(name v1.ResourceName, quantity resource.Quantity) bool {
			old, had := before[name]
			return had && old.Equal(quantity)
		})
		return after
	}
	for container := range podutil.ContainerIter(&t.pod.Spec, podutil.InitContainers|podutil.Containers) {
		requests, limits := quotamath.Add(container.Resources.Requests, nil), quotamath.Add(container.Resources.Limits, nil)
		change(requests, limits)
		size := v1.ResourceRequirements{Requests: altered(container.Resources.Requests, requests), Limits: altered(container.Resources.Limits, limits)}
		if len(size.Requests)+len(size.Limits) > 0 {
			sizes[container.Name] = size
		}
	}
	if len(sizes) == 0 {
		return nil
	}
	step.EditPod = resize(sizes)
	return []plugin.Remedy{step}
}

func (t *podDiagnosis) raiseLimits() []plugin.Remedy {
	return t.resized(plugin.Remedy{Kind: SetResources, Subject: "default", Cost: plugin.CostTypo, Summary: "set a limit that is as high as the request"},
		func(requests, limits v1.ResourceList) {
			for name, limit := range limits {
				if request := requests[name]; limit.Cmp(request) < 0 {
					limits[name] = request
				}
			}
		})
}

func (t *podDiagnosis) meetLimitRange() []plugin.Remedy {
	if raise := t.raiseLimits(); raise != nil {
		return raise
	}
	var bounds []v1.LimitRangeItem
	for _, limits := range cluster.In[*v1.LimitRange](t.State, t.pod.Namespace) {
		bounds = append(bounds, slices.DeleteFunc(slices.Clone(limits.Spec.Limits), func(item v1.LimitRangeItem) bool { return item.Type != v1.LimitTypeContainer })...)
	}
	return t.resized(plugin.Remedy{
		Kind: SetResources, Subject: "bounds", Cost: plugin.CostGiveUp, Summary: "bring its requests and limits within the LimitRange's bounds",
		Caution: "only if the pod can do with that",
	}, func(requests, limits v1.ResourceList) {
		for _, bound := range bounds {
			clamp(requests, bound)
			clamp(limits, bound)
		}
	})
}

func clamp(list v1.ResourceList, bound v1.LimitRangeItem) {
	for name, quantity := range list {
		if most, bounded := bound.Max[name]; bounded && quantity.Cmp(most) > 0 {
			list[name] = most
		}
		if least, bounded := bound.Min[name]; bounded && quantity.Cmp(least) < 0 {
			list[name] = least
		}
	}
}

// firstGuess is what a container that states nothing is offered, for its author to correct.
var firstGuess = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("256Mi")}

func (t *podDiagnosis) meetQuota() []plugin.Remedy {
	refusal := t.CheckQuotas(t.pod)
	if refusal == nil {
		return nil
	}
	quota := refusal.Object.(*v1.ResourceQuota)
	if len(refusal.Lacking) > 0 {
		return raiseQuota(quota, refusal, 1)
	}
	return t.resized(plugin.Remedy{
		Kind: SetResources, Subject: "quota " + quota.Name, Cost: plugin.CostSmall, Summary: "state the requests and limits that quota " + quota.Name + " counts",
		Caution: "the figures are a guess, and a container that outgrows its memory limit is killed",
	}, func(requests, limits v1.ResourceList) {
		counts := func(name v1.ResourceName) bool {
			return slices.Contains(quotamath.ResourceNames(quota.Spec.Hard), name)
		}
		for name, guess := range firstGuess {
			if _, stated := requests[name]; !stated && (counts(name) || counts("requests."+name) || counts("limits."+name)) {
				requests[name] = guess
			}
			if _, stated := limits[name]; !stated && counts("limits."+name) {
				limits[name] = requests[name]
			}
		}
	})
}

// raiseQuota is the step that makes room in a quota for some pods like the one that it has refused.
func raiseQuota(quota *v1.ResourceQuota, refusal *admit.Refusal, pods int) []plugin.Remedy {
	// What is left of a resource that does not lack yet is unknown here, so only those that do are raised.
	hard := quotamath.Add(quotamath.Mask(quota.Spec.Hard, quotamath.ResourceNames(refusal.Lacking)), refusal.Lacking)
	var figures []string
	for _, name := range slices.Sorted(maps.Keys(hard)) {
		more, total := refusal.Usage[name].DeepCopy(), hard[name]
		more.Mul(int64(pods - 1))
		total.Add(more)
		hard[name], figures = total, append(figures, fmt.Sprintf("%s: %s", name, &total))
	}
	step := plugin.Editing(plugin.Remedy{
		Kind: RaiseQuota, Subject: quota.Name, Cost: plugin.CostPolicy, Summary: fmt.Sprintf("raise quota %s to %s", quota.Name, strings.Join(figures, ", ")),
		Caution: "the quota is there for a reason, so ask the namespace's owner",
	}, quota, func(quota *v1.ResourceQuota) { maps.Copy(quota.Spec.Hard, hard) })
	step.Stronger = func(factor float64) []plugin.Remedy {
		return raiseQuota(quota, refusal, int(math.Ceil(float64(pods)*factor)))
	}
	return []plugin.Remedy{step}
}

// restrict states what the restricted level asks every pod to state. It takes away no privilege that was asked for.
var restrict = plugin.Remedy{
	Kind: SetSecurityContext, Cost: plugin.CostSmall, Summary: "give it the securityContext that the restricted level asks for",
	Caution: "its images must run as a user other than root, and need no capability",
	EditPod: func(p *v1.PodTemplateSpec) {
		pod := cmp.Or(p.Spec.SecurityContext, &v1.PodSecurityContext{})
		pod.RunAsNonRoot = cmp.Or(pod.RunAsNonRoot, new(true))
		pod.SeccompProfile = cmp.Or(pod.SeccompProfile, &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault})
		p.Spec.SecurityContext = pod
		for container := range podutil.ContainerIter(&p.Spec, podutil.InitContainers|podutil.Containers) {
			own := cmp.Or(container.SecurityContext, &v1.SecurityContext{})
			own.AllowPrivilegeEscalation = cmp.Or(own.AllowPrivilegeEscalation, new(false))
			own.Capabilities = cmp.Or(own.Capabilities, &v1.Capabilities{})
			own.Capabilities.Drop = []v1.Capability{"ALL"}
			container.SecurityContext = own
		}
	},
}

func (t *podDiagnosis) dropPoolTolerations() []plugin.Remedy {
	var steps []plugin.Remedy
	own := t.Membership(t.pod).Own
	for _, pool := range t.Pools.All() {
		if pool.Object.Spec.Enforcement != v1alpha1.EnforcementDeny || slices.Contains(own, pool) || !rules.Tolerates(t.pod.Spec.Tolerations, pool.Taint) {
			continue
		}
		steps = append(steps, plugin.Remedy{
			Kind: DropToleration, Subject: pool.Name, Cost: plugin.CostSmall, Summary: "drop the toleration that covers " + pool.Taint.ToString(),
			EditPod: func(p *v1.PodTemplateSpec) {
				p.Spec.Tolerations = slices.DeleteFunc(p.Spec.Tolerations, func(old v1.Toleration) bool { return rules.Tolerates([]v1.Toleration{old}, pool.Taint) })
			},
		})
	}
	return steps
}
