// Package snapshot turns a cluster's state into objects that are fit for a bug report, and give the same answers.
package snapshot

import (
	"encoding/json"
	"fmt"
	"iter"

	configv1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/simulator/cluster"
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
