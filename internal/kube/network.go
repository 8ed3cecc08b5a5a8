package kube

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// NoNetworkPlugin is the reason that container runtimes give, within the message of a node's Ready condition.
const NoNetworkPlugin = "NetworkPluginNotReady"

var noNetworkPlugin = regexp.MustCompile(`(?i)` + NoNetworkPlugin + `|network plugin|\bcni\b|runtime network not ready`)

// LacksNetworkPlugin reports whether the node's kubelet says that it is not Ready for want of a CNI.
func LacksNetworkPlugin(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue && noNetworkPlugin.MatchString(c.Message)
	})
}
