package kube

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
	nodeutil "k8s.io/component-helpers/node/util"
)

// NoNetworkPlugin is the reason that container runtimes give, within the message of a node's Ready condition.
const NoNetworkPlugin = "NetworkPluginNotReady"

var noNetworkPlugin = regexp.MustCompile(`(?i)` + NoNetworkPlugin + `|network plugin|\bcni\b|runtime network not ready`)

// LacksNetworkPlugin reports whether the node's kubelet says that it is not Ready for want of a CNI.
func LacksNetworkPlugin(node *corev1.Node) bool {
	_, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady)
	return ready != nil && ready.Status != corev1.ConditionTrue && noNetworkPlugin.MatchString(ready.Message)
}
