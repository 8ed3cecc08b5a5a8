// Package counts keeps count of pods by selector and topology domain, from one scheduling cycle to the next. From those
// counts it gives the answers of InterPodAffinity and PodTopologySpread, which recount the cluster for every pod.
package counts

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Index follows a snapshot's nodes, and knows each by its position in the snapshot's list. The zero value is ready.
// Only the scheduling cycle may use it, and what it returns holds until the next Update.
type Index struct {
	// These go by position. What a cycle reads for every node has a slice of its own, to spare the CPU's cache.
	infos       []fwk.NodeInfo
	nodes       []*node
	names       []string
	generations []int64
	podCounts   []int32

	byName      map[string]*node
	nodeChanges int64
	updates     int64

	selections map[string]*selection
	// anchored holds the same by their anchors, and byLabel indexes the pods by the anchors' keys.
	anchored map[label][]*selection
	byLabel  map[string]byValue
	// terms holds running pods' affinity terms. It is nil until they are first needed.
	terms      map[audience]map[termKey]*term
	partitions map[partitionKey]*partition
	// tallied has a group once for each of its tallies.
	tallied []*group

	sample          []fwk.NodeInfo
	samplePositions []int32
}

type node struct {
	object    *v1.Node
	position  int32
	residents []resident
}

// resident is a pod on a node.
type resident struct {
	info      fwk.PodInfo
	namespace string
	terms     []*term
}

// Update takes in the nodes whose generation has changed: a number that the scheduler never reuses, and renews
// whenever a node or one of its pods changes.
func (x *Index) Update(state fwk.CycleState, infos []fwk.NodeInfo) {
	x.updates++
	x.trim()
	x.infos, x.sample = infos, x.sample[:0]
	if len(infos) != len(x.nodes) {
		x.rearrange()
	}
	if state.IsPodGroupSchedulingCycle() {
		// Such a cycle adds and removes pods for a while, and leaves the generations as they were.
		clear(x.generations)
		defer func() { clear(x.generations) }()
	}
	if !x.refresh() {
		x.rearrange()
		x.refresh()
	}
}

// refresh fails if it finds another node at some position.
func (x *Index) refresh() bool {
	for i, info := range x.infos {
		generation := info.GetGeneration()
		if generation == x.generations[i] {
			continue
		}
		n, object := x.nodes[i], info.Node()
		if object.Name != x.names[i] {
			return false
		}
		if object != n.object {
			if n.object != nil && !maps.Equal(object.Labels, n.object.Labels) {
				x.dropPartitions()
			}
			n.object = object
			x.nodeChanges++
		}
		x.setResidents(n, info.GetPods())
		x.generations[i], x.podCounts[i] = generation, int32(len(n.residents))
	}
	return true
}

// rearrange gives the nodes their new positions. Those that stay keep their counts.
func (x *Index) rearrange() {
	x.dropPartitions()
	x.nodeChanges++
	size, gone := len(x.infos), x.byName
	x.nodes, x.names, x.byName = make([]*node, size), make([]string, size), make(map[string]*node, size)
	x.generations, x.podCounts = make([]int64, size), make([]int32, size)
	for i, info := range x.infos {
		name := info.Node().Name
		n := gone[name]
		if n == nil {
			n = &node{}
		}
		delete(gone, name)
		n.position, x.nodes[i], x.names[i], x.byName[name] = int32(i), n, name, n
	}
	for _, n := range gone {
		x.setResidents(n, nil)
	}
}

// setResidents compares the lists place by place, since a change to a node's pods moves at most one other.
func (x *Index) setResidents(n *node, pods []fwk.PodInfo) {
	if extra := len(pods) - len(n.residents); extra > 0 {
		n.residents = append(n.residents, make([]resident, extra)...)
	}
	for i := range n.residents {
		r := &n.residents[i]
		if i < len(pods) && pods[i] == r.info {
			continue
		}
		if r.info != nil {
			x.countSelections(n, r, -1)
			x.removeTerms(n, r)
			*r = resident{}
		}
		if i < len(pods) {
			*r = resident{info: pods[i], namespace: pods[i].GetPod().Namespace}
			x.countSelections(n, r, 1)
			x.addTerms(n, r)
		}
	}
	n.residents = n.residents[:len(pods)]
}

// Position returns the position of the named node.
func (x *Index) Position(name string) (position int32, found bool) {
	if n := x.byName[name]; n != nil {
		return n.position, true
	}
	return 0, false
}

// Name returns a node's name.
func (x *Index) Name(position int32) string { return x.names[position] }

// Generation returns a node's generation, except in a pod group's cycle.
func (x *Index) Generation(position int32) int64 { return x.generations[position] }

// Pods returns the number of a node's pods.
func (x *Index) Pods(position int32) int32 { return x.podCounts[position] }

// NodeChanges rises whenever a Node object changes or takes another position.
func (x *Index) NodeChanges() int64 { return x.nodeChanges }

// Sample returns the nodes at the positions. The result holds until the next call.
func (x *Index) Sample(positions []int32) []fwk.NodeInfo {
	x.sample, x.samplePositions = x.sample[:0], append(x.samplePositions[:0], positions...)
	for _, position := range positions {
		x.sample = append(x.sample, x.infos[position])
	}
	return x.sample
}

// Positions is the inverse of Sample, and costs least for its last result. It fails for a node that the index lacks.
func (x *Index) Positions(infos []fwk.NodeInfo) (positions []int32, found bool) {
	if len(infos) > 0 && slices.Equal(infos, x.sample) {
		return x.samplePositions, true
	}
	positions = make([]int32, len(infos))
	for i, info := range infos {
		positions[i], found = x.Position(info.Node().Name)
		if !found {
			return nil, false
		}
	}
	return positions, true
}

const stateKey fwk.StateKey = "berth.dev/counts"

// Share lends an index that is up to date to the cycle's plugins.
func Share(state fwk.CycleState, index *Index) { state.Write(stateKey, index) }

// Clone implements fwk.StateData. Preemption's dry runs share the index, which they don't change.
func (x *Index) Clone() fwk.StateData { return x }

// Shared returns the index that was lent to the cycle, or nil.
func Shared(state fwk.CycleState) *Index {
	data, _ := state.Read(stateKey) // Only Berth's search lends one.
	index, _ := data.(*Index)
	return index
}
