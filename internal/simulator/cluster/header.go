package cluster

import (
	"encoding/json"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

var headerName = types.NamespacedName{Namespace: "berth-system", Name: "berth-snapshot"}

const headerKey = "snapshot.json"

// header is what a snapshot records beside its objects.
type header struct {
	Taken         time.Time `json:"taken"`
	Observed      bool      `json:"observed"`
	ServerVersion string    `json:"serverVersion,omitempty"`
	ConfigSource  string    `json:"configSource,omitempty"`
	Listed        []string  `json:"listed,omitempty"`
	Gaps          []Gap     `json:"gaps,omitempty"`
}

// Header returns the ConfigMap that makes a list of the state's objects a snapshot. config is the scheduler's.
func (s *State) Header(config string) (*v1.ConfigMap, error) {
	data, err := json.Marshal(header{s.Now.UTC().Truncate(time.Second), s.Observed, s.ServerVersion, s.Berth.ConfigSource, s.Listed, s.Gaps})
	return &v1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: headerName.Namespace, Name: headerName.Name},
		Data:       map[string]string{headerKey: string(data), configKey: config},
	}, err
}

// resume takes up a snapshot as if it had been taken just now.
func (s *State) resume(configMap *v1.ConfigMap) error {
	var h header
	if err := json.Unmarshal([]byte(configMap.Data[headerKey]), &h); err != nil {
		return fmt.Errorf("key %s: %w", headerKey, err)
	}
	s.Origin = fmt.Sprintf("%s, a snapshot of %s", s.Origin, h.Taken.Format(time.DateTime+" MST"))
	s.Observed, s.ServerVersion, s.Listed, s.Gaps = h.Observed, h.ServerVersion, h.Listed, h.Gaps
	s.Berth.Config, s.Berth.ConfigSource = configMap.Data[configKey], h.ConfigSource
	s.advance(s.Now.Sub(h.Taken).Truncate(time.Second))
	return nil
}

// advance moves the times that are compared with the clock, so that samples and leases are as fresh as they were.
func (s *State) advance(by time.Duration) {
	move := func(t *time.Time) {
		if !t.IsZero() {
			*t = t.Add(by)
		}
	}
	for _, metrics := range All[*metricsv1beta1.NodeMetrics](s) {
		move(&metrics.Timestamp.Time)
	}
	for _, lease := range All[*coordinationv1.Lease](s) {
		if lease.Spec.RenewTime != nil {
			move(&lease.Spec.RenewTime.Time)
		}
	}
	for _, node := range All[*v1.Node](s) {
		move(&node.CreationTimestamp.Time)
		for i := range node.Status.Conditions {
			move(&node.Status.Conditions[i].LastTransitionTime.Time)
		}
	}
	for _, pod := range All[*v1.Pod](s) {
		move(&pod.CreationTimestamp.Time)
		for _, container := range pod.Status.ContainerStatuses {
			if container.State.Running != nil {
				move(&container.State.Running.StartedAt.Time)
			}
		}
		for i := range pod.Status.Conditions {
			move(&pod.Status.Conditions[i].LastTransitionTime.Time)
		}
	}
}
