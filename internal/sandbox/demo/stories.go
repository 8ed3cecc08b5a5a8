package demo

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/manifests"
)

// Story is a cluster and some workloads, in the directory of manifests/examples that has its name.
type Story struct {
	Name  string
	Title string
	// Setting describes the manifests. What becomes of them is read from the cluster.
	Setting string
	// chore, if set, is carried out last. The stock side does nothing, or drains the node as kubectl does.
	chore *rebalance.Options
}

var stories = []Story{
	{
		Name: "one-node", Title: "metrics-server on a one-node cluster",
		Setting: "The only node is a tainted master, and metrics-server has no toleration.",
	},
	{
		Name: "untainted-masters", Title: "Web servers, and masters that lack their taint",
		Setting: "The installer forgot to taint the masters. The worker has room for all three replicas.",
	},
	{
		Name: "full-workers", Title: "The workers are full and the master is idle",
		Setting: "A database fills the worker. Each of the reports asks for 1 CPU. debug-shell is small but privileged.",
	},
	{
		Name: "masters-alone", Title: "Three servers and no workers",
		Setting: "hub uses the host's network and requests nothing. The builds ask for all the memory there is, and the control plane needs 1Gi of each server's.",
	},
	{
		Name: "small-pod-cidr", Title: "A master whose pod CIDR is a /30",
		Setting: "master-1 has one address for pods. The web servers tolerate the masters' taint.",
	},
	{
		Name: "tainted-pool", Title: "A Deployment that only tolerates dedicated=search",
		Setting: "search-1 is reserved by a taint. The search pods tolerate it, and have no selector or affinity.",
	},
	{
		Name: "recycled-node", Title: "A recycled node comes back with no taint",
		Setting: "A DedicatedPool gives search-1 to the search namespace. The provider replaces the node, and its taint is lost. " +
			"marketing's crawler has copied the search team's toleration.",
	},
	{
		Name: "lent-pool", Title: "A pool is lent to CI, and taken back",
		Setting: "The search team lends search-1. Six builds fill both nodes, and once they run, search starts three indexers of the same priority.",
	},
	{
		Name: "after-a-reboot", Title: "A worker comes back after a reboot",
		Setting: "All of shop has fled to worker-1, and then worker-2 returns. On Berth's side, kubectl berth rebalance --apply runs.",
		chore:   &rebalance.Options{},
	},
	{
		Name: "room-in-pieces", Title: "A pod waits while there is room, in pieces",
		Setting: "search needs 4Gi, and each worker has 3Gi free. On Berth's side, kubectl berth rebalance --apply runs.",
		chore:   &rebalance.Options{},
	},
	{
		Name: "drain", Title: "A node is drained",
		Setting: "Every workload has one replica. worker-1 runs site, and search, which needs 4Gi. The others have 3Gi free each. " +
			"One side runs kubectl drain worker-1, and the other kubectl berth drain worker-1 --apply.",
		chore: &rebalance.Options{Drain: "worker-1"},
	},
}

// Stories returns the stories with the given names, or all of them.
func Stories(names ...string) ([]Story, error) {
	if len(names) == 0 {
		return slices.Clone(stories), nil
	}
	var chosen []Story
	for _, name := range names {
		i := slices.IndexFunc(stories, func(s Story) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no story %q: choose from %s", name, strings.Join(Names(), ", "))
		}
		chosen = append(chosen, stories[i])
	}
	return chosen, nil
}

// Names returns the names of all stories.
func Names() []string { return text.Map(stories, func(story Story) string { return story.Name }) }

// script is a story's manifests.
type script struct {
	cluster   []objectfile.Object
	recycled  []objectfile.Object // Nodes that are deleted, and come back like this. Most stories have none.
	workloads []objectfile.Object
	later     []objectfile.Object // Workloads that arrive once the first have settled. Most stories have none.
	returned  []objectfile.Object // Nodes that join last. Most stories have none.
}

func (s Story) load() (script, error) {
	var errs []error
	read := func(file string, required bool) []objectfile.Object {
		contents, err := objectfile.ReadFS(manifests.FS, path.Join("examples", s.Name, file+".yaml"))
		if required || !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return contents.Objects
	}
	loaded := script{read("cluster", true), read("recycled", false), read("workloads", true), read("later", false), read("returned", false)}
	return loaded, errors.Join(errs...)
}
