package volumeaccess

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"k8s.io/apimachinery/pkg/labels"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"

	"berth.dev/berth/internal/plugin"
)

const (
	// restartTime is how long a driver that has left a node's list is taken to be restarting. A kubelet unlists it whenever its pod stops.
	restartTime = 2 * time.Minute

	driverIndex = "berth.dev/driver"
)

// listings is the CSI drivers that the nodes' CSINode objects list.
type listings struct {
	nodes    storagelisters.CSINodeLister
	byDriver cache.Indexer

	mu sync.RWMutex
	// listed holds the nodes that have listed each driver, with the time at which they stopped, or else the zero time. It changes just
	// after the lister, so a driver that is leaving is never missing from both.
	listed map[string]map[string]time.Time
}

func followListings(informer storageinformers.CSINodeInformer, requeuer *plugin.Requeuer) (*listings, error) {
	l := &listings{nodes: informer.Lister(), byDriver: informer.Informer().GetIndexer(), listed: map[string]map[string]time.Time{}}
	if _, indexed := l.byDriver.GetIndexers()[driverIndex]; !indexed {
		err := l.byDriver.AddIndexers(cache.Indexers{driverIndex: func(obj any) ([]string, error) { return driversOf(obj.(*storagev1.CSINode)), nil }})
		if err != nil {
			return nil, fmt.Errorf("indexing CSINodes: %w", err)
		}
	}
	_, err := plugin.OnEach(informer.Informer(), func(before, after *storagev1.CSINode) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, driver := range driversOf(before) {
			if after == nil {
				delete(l.listed[driver], before.Name)
			} else if !slices.Contains(driversOf(after), driver) {
				l.listed[driver][after.Name] = time.Now()
				time.AfterFunc(restartTime, func() {
					requeuer.WakeWaiting("a CSI driver has not come back", func(pod *v1.Pod) bool { return slices.ContainsFunc(pod.Spec.Volumes, mayNeedDriver) })
				})
			}
		}
		for _, driver := range driversOf(after) {
			if l.listed[driver] == nil {
				l.listed[driver] = map[string]time.Time{}
			}
			l.listed[driver][after.Name] = time.Time{}
		}
	})
	return l, err
}

func mayNeedDriver(volume v1.Volume) bool {
	return volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil || volume.CSI != nil
}

func driversOf(node *storagev1.CSINode) []string {
	var names []string
	if node != nil {
		for _, driver := range node.Spec.Drivers {
			names = append(names, driver.Name)
		}
	}
	return names
}

func (l *listings) lists(driver, node string) bool {
	csiNode, err := l.nodes.Get(node)
	return err == nil && slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
}

func isRecent(left time.Time) bool { return left.IsZero() || time.Since(left) < restartTime }

// isRestarting is for a node that does not list the driver now.
func (l *listings) isRestarting(driver, node string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	left, was := l.listed[driver][node]
	return was && isRecent(left)
}

// isKnown reports whether some node lists the driver, or is restarting it.
func (l *listings) isKnown(driver string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, left := range l.listed[driver] {
		if isRecent(left) {
			return true
		}
	}
	return slices.Contains(l.byDriver.ListIndexFuncValues(driverIndex), driver)
}

// hasNodes is false of files that leave CSINode objects out.
func (l *listings) hasNodes() bool {
	nodes, _ := l.nodes.List(labels.Everything()) // A lister's List can't fail.
	return len(nodes) > 0
}
