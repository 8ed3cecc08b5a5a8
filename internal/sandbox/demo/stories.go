package demo

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/manifests"
)

// Story is a cluster and some workloads, in the directory of manifests/examples that has its name.
type Story struct {
	Name  string
	Title string
	// Setting describes the manifests. What becomes of them is read from the cluster.
	Setting string
}

var stories = []Story{
	{
		"one-node", "metrics-server on a one-node cluster",
		"The only node is a tainted master, and metrics-server has no toleration.",
	},
	{
		"untainted-masters", "Web servers, and masters that lack their taint",
		"The installer forgot to taint the masters. The worker has room for all three replicas.",
	},
	{
		"full-workers", "The workers are full and the master is idle",
		"A database fills the worker. Each of the reports asks for 1 CPU. debug-shell is small but privileged.",
	},
	{
		"masters-alone", "Three servers and no workers",
		"hub uses the host's network and requests nothing. The builds ask for all the memory there is, and the control plane needs 1Gi of each server's.",
	},
	{
		"small-pod-cidr", "A master whose pod CIDR is a /30",
		"master-1 has one address for pods. The web servers tolerate the masters' taint.",
	},
	{
		"tainted-pool", "A Deployment that only tolerates dedicated=search",
		"search-1 is reserved by a taint. The search pods tolerate it, and have no selector or affinity.",
	},
	{
		"recycled-node", "A recycled node comes back with no taint",
		"A DedicatedPool gives search-1 to the search namespace. The provider replaces the node, and its taint is lost. " +
			"marketing's crawler has copied the search team's toleration.",
	},
	{
		"lent-pool", "A pool is lent to CI, and taken back",
		"The search team lends search-1. Six builds fill both nodes, and once they run, search starts three indexers of the same priority.",
	},
	{
		"after-a-reboot", "A worker comes back after a reboot",
		"All of shop has fled to worker-1, and then worker-2 returns. On Berth's side, kubectl berth rebalance --apply runs.",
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
func Names() []string {
	var names []string
	for _, story := range stories {
		names = append(names, story.Name)
	}
	return names
}

// script is a story's manifests.
type script struct {
	cluster   []objectfile.Object
	recycled  []objectfile.Object // Nodes that are deleted, and come back like this. Most stories have none.
	workloads []objectfile.Object
	later     []objectfile.Object // Workloads that arrive once the first have settled. Most stories have none.
	returned  []objectfile.Object // Nodes that join last, after which Berth rebalances.
}

func (s Story) load() (script, error) {
	read := func(file string) ([]objectfile.Object, error) {
		contents, err := objectfile.ReadFS(manifests.FS, path.Join("examples", s.Name, file))
		return contents.Objects, err
	}
	readIfThere := func(file string) ([]objectfile.Object, error) {
		objects, err := read(file)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return objects, err
	}
	cluster, clusterErr := read("cluster.yaml")
	workloads, workloadsErr := read("workloads.yaml")
	recycled, recycledErr := readIfThere("recycled.yaml")
	later, laterErr := readIfThere("later.yaml")
	returned, returnedErr := readIfThere("returned.yaml")
	return script{cluster, recycled, workloads, later, returned}, errors.Join(clusterErr, workloadsErr, recycledErr, laterErr, returnedErr)
}
