// Package snapshot turns a cluster's state into objects that are fit for a bug report, and give the same answers.
package snapshot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// Take yields redacted copies of the state's objects, after the header that cluster.FromFiles knows a snapshot by.
func Take(state *cluster.State) (iter.Seq[cluster.Object], error) {
	config, err := redactConfig(state.Berth.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", state.Berth.ConfigSource, err)
	}
	header, err := state.Header(config)
	if err != nil {
		return nil, err
	}
	return func(yield func(cluster.Object) bool) {
		if !yield(header) {
			return
		}
		for _, kind := range cluster.Kinds {
			for _, object := range state.OfKind(kind) {
				if isRead(object) && !yield(redact(object)) {
					return
				}
			}
		}
	}, nil
}

// redactConfig drops comments, and the addresses and keys of extenders. It keeps all else as written, so that
// what was left to the defaults still is.
func redactConfig(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	var fields map[string]json.RawMessage
	if err := yaml.Unmarshal([]byte(text), &fields); err != nil {
		return "", err
	}
	delete(fields, "clientConnection")
	if written, has := fields["extenders"]; has {
		var extenders []configv1.Extender
		if err := json.Unmarshal(written, &extenders); err != nil {
			return "", fmt.Errorf("extenders: %w", err)
		}
		for i, extender := range extenders {
			extenders[i] = configv1.Extender{ManagedResources: extender.ManagedResources}
		}
		fields["extenders"], _ = json.Marshal(extenders) // The type always encodes.
	}
	data, err := yaml.Marshal(fields)
	return string(data), err
}

// Annotations can hold anything, so only those that are read are kept: these, and those that a plugin names.
var readAnnotations = []string{
	"berth.dev/", v1.MirrorPodAnnotationKey, "scheduler.alpha.kubernetes.io/",
	"pv.kubernetes.io/b", "volume.kubernetes.io/", v1.BetaStorageClassAnnotation, "storageclass.kubernetes.io/is-default-class",
	"storageclass.beta.kubernetes.io/is-default-class", v1.MigratedPluginsAnnotationKey, "resource.kubernetes.io/",
	rules.SafeToEvict, rules.DoNotDisrupt,
	"deployment.kubernetes.io/revision", appsv1.DeprecatedTemplateGeneration,
}

// isRead reports whether any answer rests on the object. Of events, only the guard's caps and the failures to create a pod or its sandbox count.
func isRead(object cluster.Object) bool {
	event, isEvent := object.(*v1.Event)
	return !isEvent || strings.HasPrefix(event.Reason, workload.ReasonFailedCreate) || event.Reason == rules.ReasonMemoryCapped
}

func redactMeta(meta metav1.Object) {
	kept := map[string]string{}
	for key, value := range meta.GetAnnotations() {
		isUnder := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
		reads := func(d *plugin.Definition) bool { return slices.ContainsFunc(d.Annotations, isUnder) }
		notices := func(d *plugin.Definition) bool { return slices.ContainsFunc(d.Marks, isUnder) }
		if slices.ContainsFunc(readAnnotations, isUnder) || slices.ContainsFunc(schedconfig.Plugins, reads) {
			kept[key] = value
		} else if slices.ContainsFunc(schedconfig.Plugins, notices) {
			kept[key] = ""
		}
	}
	meta.SetAnnotations(kept)
	meta.SetManagedFields(nil)
}

func redact(original cluster.Object) cluster.Object {
	object := original.DeepCopyObject().(cluster.Object)
	redactMeta(object)
	if template := workload.Template(object); template != nil {
		redactMeta(template)
		redactPodSpec(&template.Spec)
	}
	switch o := object.(type) {
	case *v1.Pod:
		redactPodSpec(&o.Spec)
		redactPodStatus(&o.Status)
	case *v1.Node:
		o.Spec.ProviderID, o.Status.Addresses = "", nil
		o.Status.NodeInfo = v1.NodeSystemInfo{KubeletVersion: o.Status.NodeInfo.KubeletVersion}
		for i, condition := range o.Status.Conditions {
			o.Status.Conditions[i].Message = ""
			if condition.Type == v1.NodeReady && kube.LacksNetworkPlugin(original.(*v1.Node)) {
				o.Status.Conditions[i].Message = kube.NoNetworkPlugin
			}
		}
	case *appsv1.Deployment:
		// These hold the settings of the admission policies, and no secret.
		if containers := o.Spec.Template.Spec.Containers; cluster.IsController(o) && len(containers) > 0 {
			containers[0].Args = original.(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Args
		}
	case *appsv1.StatefulSet:
		for i := range o.Spec.VolumeClaimTemplates {
			redactMeta(&o.Spec.VolumeClaimTemplates[i])
		}
	case *batchv1.Job:
		for i := range o.Status.Conditions {
			o.Status.Conditions[i].Message = ""
		}
	case *batchv1.CronJob:
		redactMeta(&o.Spec.JobTemplate)
	case *v1.Event:
		o.Source, o.ReportingInstance, o.Related = v1.EventSource{}, "", nil
	case *v1.Service:
		o.Spec, o.Status = v1.ServiceSpec{Selector: o.Spec.Selector}, v1.ServiceStatus{}
	case *v1.PersistentVolume:
		redactVolume(&o.Spec)
	case *storagev1.StorageClass:
		o.Parameters, o.MountOptions = nil, nil
	case *storagev1.VolumeAttachment:
		o.Spec.Source.InlineVolumeSpec, o.Status = nil, storagev1.VolumeAttachmentStatus{Attached: o.Status.Attached}
	case *resourcev1.ResourceClaim:
		o.Spec.Devices.Config, o.Status.Devices = nil, nil
		if o.Status.Allocation != nil {
			o.Status.Allocation.Devices.Config = nil
		}
	case *resourcev1.ResourceClaimTemplate:
		redactMeta(&o.Spec.ObjectMeta)
		o.Spec.Spec.Devices.Config = nil
	case *resourcev1.DeviceClass:
		o.Spec.Config = nil
	case *admissionv1.MutatingAdmissionPolicy:
		o.Spec = admissionv1.MutatingAdmissionPolicySpec{}
	case *admissionv1.MutatingAdmissionPolicyBinding:
		o.Spec.ParamRef = nil
	}
	for _, definition := range schedconfig.Plugins {
		for _, input := range definition.Inputs {
			if input.Redact != nil && reflect.TypeOf(input.Example) == reflect.TypeOf(object) {
				input.Redact(object)
			}
		}
	}
	return object
}

func redactVolume(spec *v1.PersistentVolumeSpec) {
	spec.MountOptions = nil
	if spec.CSI != nil {
		spec.CSI.VolumeAttributes = nil
	}
	if spec.FlexVolume != nil {
		spec.FlexVolume.Options = nil
	}
}

func redactPodSpec(spec *v1.PodSpec) {
	for container := range podutil.ContainerIter(spec, podutil.AllContainers) {
		*container = redactContainer(*container)
	}
	spec.ImagePullSecrets, spec.HostAliases, spec.DNSConfig = nil, nil, nil
	if spec.SecurityContext != nil {
		redactWindows(spec.SecurityContext.WindowsOptions)
	}
	for _, volume := range spec.Volumes {
		switch {
		case volume.CSI != nil:
			volume.CSI.VolumeAttributes = nil
		case volume.FlexVolume != nil:
			volume.FlexVolume.Options = nil
		case volume.GitRepo != nil:
			volume.GitRepo.Repository = ""
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			redactMeta(&volume.Ephemeral.VolumeClaimTemplate.ObjectMeta)
		}
	}
}

// redactContainer lists what stays, so that a field which Kubernetes adds later is left out.
func redactContainer(c v1.Container) v1.Container {
	kept := v1.Container{
		Name: c.Name, Image: c.Image, Ports: c.Ports, Resources: c.Resources, ResizePolicy: c.ResizePolicy, SecurityContext: c.SecurityContext,
		RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules, VolumeMounts: c.VolumeMounts, VolumeDevices: c.VolumeDevices,
		LivenessProbe: redactProbe(c.LivenessProbe), ReadinessProbe: redactProbe(c.ReadinessProbe), StartupProbe: redactProbe(c.StartupProbe),
	}
	if kept.SecurityContext != nil {
		redactWindows(kept.SecurityContext.WindowsOptions)
	}
	if c.Lifecycle != nil {
		kept.Lifecycle = &v1.Lifecycle{PostStart: redactHook(c.Lifecycle.PostStart), PreStop: redactHook(c.Lifecycle.PreStop)}
	}
	return kept
}

func redactProbe(probe *v1.Probe) *v1.Probe {
	if probe == nil || hostOnly(probe.HTTPGet, probe.TCPSocket) == nil {
		return nil
	}
	return &v1.Probe{ProbeHandler: v1.ProbeHandler{TCPSocket: hostOnly(probe.HTTPGet, probe.TCPSocket)}}
}

func redactHook(hook *v1.LifecycleHandler) *v1.LifecycleHandler {
	if hook == nil || hostOnly(hook.HTTPGet, hook.TCPSocket) == nil {
		return nil
	}
	return &v1.LifecycleHandler{TCPSocket: hostOnly(hook.HTTPGet, hook.TCPSocket)}
}

// hostOnly keeps the one thing in a probe or a hook that the Pod Security Standards judge.
func hostOnly(http *v1.HTTPGetAction, tcp *v1.TCPSocketAction) *v1.TCPSocketAction {
	if http != nil {
		tcp = &v1.TCPSocketAction{Host: http.Host, Port: http.Port}
	}
	if tcp == nil || tcp.Host == "" {
		return nil
	}
	return tcp
}

func redactWindows(options *v1.WindowsSecurityContextOptions) {
	if options != nil {
		options.GMSACredentialSpec = nil
	}
}

// redactPodStatus drops messages, which can quote a container's output. The scheduler's own is kept.
func redactPodStatus(status *v1.PodStatus) {
	status.Message, status.HostIP, status.HostIPs, status.EphemeralContainerStatuses = "", "", nil, nil
	for i := range status.Conditions {
		if condition := &status.Conditions[i]; condition.Type != v1.PodScheduled {
			condition.Message = ""
		}
	}
	for _, containers := range [][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i, c := range containers {
			containers[i] = v1.ContainerStatus{Name: c.Name, Ready: c.Ready, Resources: c.Resources, AllocatedResources: c.AllocatedResources}
			if end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); end != nil {
				containers[i].LastTerminationState.Terminated = &v1.ContainerStateTerminated{Reason: end.Reason, ExitCode: end.ExitCode, FinishedAt: end.FinishedAt}
			}
			if c.State.Waiting != nil {
				containers[i].State.Waiting = &v1.ContainerStateWaiting{Reason: c.State.Waiting.Reason}
			}
		}
	}
}
