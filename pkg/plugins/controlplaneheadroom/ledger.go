package controlplaneheadroom

import (
	"maps"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
)

// ledger holds the memory that has been promised to pods on control-plane nodes, which the scheduler's copies of them
// may not show yet: a first cap, or a cap that is growing. All of a scheduler's profiles share one.
type ledger struct {
	// deciding is held from reading a node's room to promising some of it.
	deciding sync.Mutex
	// growths counts the promises to growing caps. A cycle that began before one may have counted on the same room.
	growths atomic.Int64

	mu     sync.RWMutex
	byNode map[string]promises
}

// promises holds bytes by pod. It is replaced and never changed.
type promises map[types.UID]int64

func newLedger() *ledger { return &ledger{byNode: map[string]promises{}} }

func (l *ledger) on(node string) promises {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byNode[node]
}

// promise sets what a pod is promised on a node. Zero withdraws the promise.
func (l *ledger) promise(node string, pod types.UID, memory int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byNode[node][pod] == memory {
		return
	}
	next := promises{}
	maps.Copy(next, l.byNode[node])
	next[pod] = memory
	if memory == 0 {
		delete(next, pod)
	}
	l.byNode[node] = next
	if len(next) == 0 {
		delete(l.byNode, node)
	}
}
