// Package schedconfig reads a KubeSchedulerConfiguration and applies Berth's defaults to it.
package schedconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"

	"berth.dev/berth/internal/plugin"
)

const (
	// SchedulerName is the name of a profile that has none.
	SchedulerName = "berth"
	// LeaseName is the default lease. It must differ from kube-scheduler's, or one of the two would never run.
	LeaseName = "berth-scheduler"
	// defaultQPS is the chart's. Every pod costs a binding, and kube-scheduler's own 50 a second holds a burst back.
	defaultQPS = 500
)

// Draft is a config as it was written. Completing it is a separate step because the in-tree defaults depend on
// feature gates, which depend on the server that the draft points to.
type Draft struct {
	source    string
	versioned *configv1.KubeSchedulerConfiguration
	asDefault bool
}

// Read decodes and checks a config file. An empty path stands for a config that sets nothing.
func Read(path string) (*Draft, error) {
	if path == "" {
		return &Draft{source: "the default config", versioned: &configv1.KubeSchedulerConfiguration{}}, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the scheduler config: %w", err)
	}
	return Decode(path, data)
}

// Decode decodes and checks a config. source names it in errors.
func Decode(source string, data []byte) (*Draft, error) {
	decoder := scheme.Codecs.UniversalDeserializer()
	decoded, kind, err := decoder.Decode(data, nil, nil)
	if runtime.IsNotRegisteredError(err) || runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) {
		return nil, fmt.Errorf("%s: not a scheduler config: it needs apiVersion %s and kind KubeSchedulerConfiguration", source, configv1.SchemeGroupVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	versioned, ok := decoded.(*configv1.KubeSchedulerConfiguration)
	if !ok {
		return nil, fmt.Errorf("%s: kind is %s, not KubeSchedulerConfiguration", source, kind.Kind)
	}
	if err := errors.Join(versioned.DecodeNestedObjects(decoder), validateArgs(versioned)); err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return &Draft{source: source, versioned: versioned}, nil
}

// validateArgs also refuses a misspelt plugin name, whose args kube-scheduler would silently ignore.
func validateArgs(versioned *configv1.KubeSchedulerConfiguration) error {
	known := slices.Concat(slices.Sorted(maps.Keys(Registry())), slices.Sorted(maps.Keys(plugins.NewInTreeRegistry())))
	var errs []error
	for i, profile := range versioned.Profiles {
		for j, entry := range profile.PluginConfig {
			path := field.NewPath("profiles").Index(i).Child("pluginConfig").Index(j)
			if definition := Plugin(entry.Name); definition != nil {
				if err := plugin.ParseArgs(path.Child("args"), &runtime.Unknown{Raw: entry.Args.Raw}, definition.Args()); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", entry.Name, err))
				}
			} else if !slices.Contains(known, entry.Name) {
				errs = append(errs, field.NotSupported(path.Child("name"), entry.Name, known))
			}
		}
	}
	return errors.Join(errs...)
}

// Kubeconfig returns the draft's clientConnection.kubeconfig.
func (d *Draft) Kubeconfig() string {
	return d.versioned.ClientConnection.Kubeconfig
}

// Complete applies Berth's defaults and kube-scheduler's, and validates the result.
func (d *Draft) Complete() (*config.KubeSchedulerConfiguration, error) {
	versioned := d.versioned.DeepCopy()
	if versioned.LeaderElection.ResourceName == "" {
		versioned.LeaderElection.ResourceName = LeaseName
	}
	if connection := &versioned.ClientConnection; connection.QPS == 0 {
		connection.QPS, connection.Burst = defaultQPS, cmp.Or(connection.Burst, 2*defaultQPS)
	}
	if len(versioned.Profiles) == 0 {
		versioned.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	for i := range versioned.Profiles {
		if profile := &versioned.Profiles[i]; profile.SchedulerName == nil || *profile.SchedulerName == "" {
			profile.SchedulerName = new(SchedulerName)
		}
	}
	scheme.Scheme.Default(versioned)

	completed := &config.KubeSchedulerConfiguration{}
	if err := scheme.Scheme.Convert(versioned, completed, nil); err != nil {
		return nil, fmt.Errorf("%s: %w", d.source, err)
	}
	completed.APIVersion = configv1.SchemeGroupVersion.String()
	for i := range completed.Profiles {
		AddBerth(&completed.Profiles[i])
	}
	if err := validation.ValidateKubeSchedulerConfiguration(completed); err != nil {
		return nil, fmt.Errorf("%s: %w", d.source, err)
	}
	return completed, nil
}

// Load reads and completes a config file, or Berth's default config if path is empty.
func Load(path string) (*config.KubeSchedulerConfiguration, error) {
	draft, err := Read(path)
	if err != nil {
		return nil, err
	}
	return draft.Complete()
}

// Parse is Load for a config that is already in memory.
func Parse(source string, data []byte) (*config.KubeSchedulerConfiguration, error) {
	draft, err := Decode(source, data)
	if err != nil {
		return nil, err
	}
	return draft.Complete()
}

// Default returns Berth's default config.
func Default() (*config.KubeSchedulerConfiguration, error) {
	return Load("")
}

// Stock returns kube-scheduler's default config, with nothing of Berth's.
func Stock() (*config.KubeSchedulerConfiguration, error) {
	return latest.Default()
}
