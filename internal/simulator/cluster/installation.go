package cluster

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	componentconfig "k8s.io/component-base/config"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

const configKey = "config.yaml"

// Installation is how Berth is set up in a cluster.
type Installation struct {
	// Deployment runs the scheduler. It is nil if none was found.
	Deployment *appsv1.Deployment
	// Config is the scheduler's config file, or empty for the defaults.
	Config string
	// ConfigSource says where Config is from, or why there is none.
	ConfigSource string
	// OnlyScheduler is set where Berth runs in kube-scheduler's place.
	OnlyScheduler bool
}

// SchedulerConfig parses the config.
func (i Installation) SchedulerConfig() (*config.KubeSchedulerConfiguration, error) {
	draft, err := schedconfig.Read("")
	if i.Config != "" {
		draft, err = schedconfig.Decode(i.ConfigSource, []byte(i.Config))
	}
	if err != nil {
		return nil, err
	}
	if i.OnlyScheduler {
		draft = draft.AsDefaultScheduler()
	}
	return draft.Complete()
}

// ShowsGuards reports whether the state tells which control-plane nodes are guarded. It does not where Berth is not
// installed, where pods are hidden, or where files hold the guard's DaemonSet without its pods.
func (s *State) ShowsGuards(election componentconfig.LeaderElectionConfiguration) bool {
	runsOrIsMissed := func(pod *v1.Pod) bool {
		_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
		return (rules.IsGuard(pod) && pod.Spec.NodeName != "") || (scheduled != nil && strings.Contains(scheduled.Message, "berth-guard"))
	}
	switch {
	case len(Where(s, runsOrIsMissed)) > 0:
		return true
	case s.Hides("pods"), !s.Observed && len(Where(s, func(set *appsv1.DaemonSet) bool { return rules.IsGuard(set) })) > 0:
		return false
	}
	return s.Berth.Deployment != nil || s.Berth.OnlyScheduler || Get[*coordinationv1.Lease](s, election.ResourceNamespace, election.ResourceName) != nil
}

func findInstallation(s *State, configMap func(namespace, name string) (*v1.ConfigMap, error)) Installation {
	if only, found := findOnlyScheduler(s); found {
		return only
	}
	found := Where(s, func(d *appsv1.Deployment) bool {
		return rules.IsBerthsOwn(d.Labels) && d.Labels["app.kubernetes.io/component"] == "scheduler"
	})
	switch {
	case len(found) > 1:
		s.Notef("Berth is installed %d times, and %s is the one used: choose another with --config", len(found), NameOf(found[0]))
	case len(found) == 1:
	case s.Hides("deployments.apps"):
		return Installation{ConfigSource: "Berth's defaults, since you may not look for its Deployment"}
	case s.Observed:
		return Installation{ConfigSource: "Berth's defaults, since no Berth Deployment was found"}
	default:
		return Installation{ConfigSource: "Berth's defaults"}
	}

	deployment := found[0]
	cause := errors.New("it mounts no ConfigMap with key " + configKey)
	for _, volume := range deployment.Spec.Template.Spec.Volumes {
		if volume.ConfigMap == nil {
			continue
		}
		source := fmt.Sprintf("ConfigMap %s/%s", deployment.Namespace, volume.ConfigMap.Name)
		if mounted, err := configMap(deployment.Namespace, volume.ConfigMap.Name); err != nil {
			cause = fmt.Errorf("%s: %w", source, err)
		} else if text := mounted.Data[configKey]; text != "" {
			return Installation{Deployment: deployment, Config: text, ConfigSource: source}
		}
	}
	return Installation{Deployment: deployment, ConfigSource: fmt.Sprintf(
		"Berth's defaults, which may differ from the config of Deployment %s (%v); pass it with --config", NameOf(deployment), cause)}
}

// PolicySettings returns the settings from which the installed controller builds its admission policies.
func (s *State) PolicySettings() (admission.Settings, error) {
	settings := admission.DefaultSettings(admission.DefaultNamespace)
	for _, deployment := range Where(s, func(d *appsv1.Deployment) bool { return rules.IsBerthsOwn(d.Labels) }) {
		settings = admission.DefaultSettings(deployment.Namespace)
		if containers := deployment.Spec.Template.Spec.Containers; IsController(deployment) && len(containers) > 0 {
			flags := pflag.NewFlagSet(deployment.Name, pflag.ContinueOnError)
			flags.ParseErrorsAllowlist.UnknownFlags = true
			settings.AddFlags(flags)
			if err := flags.Parse(containers[0].Args); err != nil {
				return settings, fmt.Errorf("reading the arguments of Deployment %s: %w", NameOf(deployment), err)
			}
			break
		}
	}
	return settings, nil
}

// IsController reports whether the Deployment runs berth-controller.
func IsController(deployment *appsv1.Deployment) bool {
	return rules.IsBerthsOwn(deployment.Labels) && deployment.Labels["app.kubernetes.io/component"] == "controller"
}

// findOnlyScheduler recognises a Berth that runs in kube-scheduler's place.
func findOnlyScheduler(s *State) (Installation, bool) {
	const unseen = "Berth's defaults as the only scheduler, which may differ from the config of %s; pass it with --config"
	if leases := Where(s, schedconfig.Announced); len(leases) > 0 {
		lease := leases[0]
		found := Installation{OnlyScheduler: true, Config: lease.Annotations[schedconfig.ConfigAnnotation],
			ConfigSource: fmt.Sprintf("the one that Berth, as the only scheduler, gives in Lease %s", NameOf(lease))}
		if found.Config == "" {
			found.ConfigSource = fmt.Sprintf(unseen, "the holder of Lease "+NameOf(lease).String())
		}
		return found, true
	}
	// Berth's pod may run beside the kube-scheduler that leads, while masters are being changed one at a time.
	if lease := Get[*coordinationv1.Lease](s, metav1.NamespaceSystem, "kube-scheduler"); lease != nil && lease.Spec.RenewTime != nil {
		return Installation{}, false
	}
	// With no election, or no right to read leases, its pod is the only sign.
	if pods := Where(s, standsInForKubeScheduler); len(pods) > 0 {
		return Installation{OnlyScheduler: true, ConfigSource: fmt.Sprintf(unseen, "pod "+NameOf(pods[0]).String())}, true
	}
	return Installation{}, false
}

func standsInForKubeScheduler(pod *v1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels["component"] == "kube-scheduler" &&
		slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool { return strings.HasPrefix(path.Base(c.Image), "berth") })
}
