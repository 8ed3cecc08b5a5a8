package controlplaneheadroom

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/text"
)

// etcdIsVoter is set by k3s and RKE2.
const etcdIsVoter v1.NodeConditionType = "EtcdIsVoter"

// roles is what the rule needs to know of the cluster's nodes as a whole.
type roles struct {
	// worker is some node that is not the control plane's, if there is one.
	worker *v1.Node
	// degraded is the first by name of the control-plane nodes that are out of order, if there is one.
	degraded *v1.Node
}

func (r roles) hasWorkers() bool { return r.worker != nil }

func (p *policy) rolesOf(nodes []fwk.NodeInfo) roles {
	var r roles
	for _, info := range nodes {
		switch node := info.Node(); {
		case !p.controlPlane.Has(node):
			r.worker = node
		case degradation(node) != "" && (r.degraded == nil || node.Name < r.degraded.Name):
			r.degraded = node
		}
	}
	return r
}

// degradation says how a control-plane node is out of order, or returns "".
func degradation(node *v1.Node) string {
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type == v1.NodeReady && condition.Status != v1.ConditionTrue:
			return "is not Ready"
		case condition.Type == etcdIsVoter && condition.Status == v1.ConditionFalse:
			return "has no vote in etcd"
		}
	}
	return ""
}

// rolesCache spares each cycle from reading every node's labels. A node that has changed is a new object.
type rolesCache struct {
	mu    sync.Mutex
	nodes []*v1.Node
	roles roles
}

func (c *rolesCache) get(p *policy, nodes []fwk.NodeInfo) roles {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.EqualFunc(c.nodes, nodes, func(node *v1.Node, info fwk.NodeInfo) bool { return node == info.Node() }) {
		c.nodes, c.roles = text.Map(nodes, fwk.NodeInfo.Node), p.rolesOf(nodes)
	}
	return c.roles
}
