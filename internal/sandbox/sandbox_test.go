package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/manifests"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		expect.Must(t, err)
		return value
	}
}

func applyYAML(t *testing.T, cluster *sandbox.Cluster, text string) error {
	t.Helper()
	contents := must(objectfile.Read([]string{"-"}, strings.NewReader(text)))(t)
	return cluster.ApplyDecoded(t.Context(), contents.Objects)
}

func TestControlPlaneAlone(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var log strings.Builder
	cluster := sandboxtest.Start(t, sandbox.Options{PoolCRD: true, Log: &log, APIServerFlags: []string{"--runtime-config=batch/v1=false"}})
	core := cluster.Client.CoreV1()

	t.Run("flags and version", func(t *testing.T) {
		if _, err := cluster.Client.BatchV1().Jobs("").List(ctx, metav1.ListOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("listing Jobs: %v, want the API to be off", err)
		}
		info := must(cluster.Client.Discovery().ServerVersion())(t)
		if v := must(version.ParseSemantic(info.GitVersion))(t); fmt.Sprint(v.Minor()) != info.Minor {
			t.Errorf("version is %s, want 1.%s", v, info.Minor)
		}
	})

	t.Run("a node written by hand", func(t *testing.T) {
		for _, cpu := range []string{"2", "4"} {
			expect.Must(t, applyYAML(t, cluster, "{apiVersion: v1, kind: Node, metadata: {name: a}, status: {capacity: {cpu: "+cpu+"}}}"))
			node := must(core.Nodes().Get(ctx, "a", metav1.GetOptions{}))(t)
			got := fmt.Sprint(node.Status.Allocatable.Cpu(), node.Status.Allocatable.Pods(), node.Spec.Taints, " ",
				node.Status.Conditions[0].Type, " ", node.Labels[corev1.LabelHostname])
			if want := cpu + " 110 [] Ready a"; got != want {
				t.Errorf("node has %q, want %q", got, want)
			}
		}
	})

	t.Run("a refused object stops no other", func(t *testing.T) {
		err := applyYAML(t, cluster, `{apiVersion: v1, kind: Pod, metadata: {name: empty}}
---
apiVersion: v1
kind: Pod
metadata: {name: saved, namespace: new, uid: old, resourceVersion: "7"}
spec: {nodeName: a, containers: [{name: c, image: i}]}
status: {phase: Running, podIP: 10.0.0.9}`)
		if err == nil || !strings.HasPrefix(err.Error(), `stdin:1: Pod "empty": `) || strings.Contains(err.Error(), "saved") {
			t.Errorf("error is %v, want one for the first pod", err)
		}
		if pod := must(core.Pods("new").Get(ctx, "saved", metav1.GetOptions{}))(t); pod.Status.PodIP != "10.0.0.9" {
			t.Errorf("status is %+v, want the one given", pod.Status)
		}
	})

	t.Run("typed objects are updated and left as they were", func(t *testing.T) {
		pool := &v1alpha1.DedicatedPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}}
		pool.Spec.NodeSelector.MatchLabels = map[string]v1alpha1.LabelValue{"a": "b"}
		expect.Must(t, cluster.Apply(ctx, pool))
		pool.Spec.Placement = v1alpha1.PlacementRequired
		before := pool.DeepCopy()
		expect.Must(t, cluster.Apply(ctx, pool))
		if diff := cmp.Diff(before, pool); diff != "" {
			t.Errorf("Apply changed its argument:\n%s", diff)
		}
		stored := must(core.RESTClient().Get().AbsPath("/apis/berth.dev/v1alpha1/dedicatedpools/p").DoRaw(ctx))(t)
		if !strings.Contains(string(stored), `"placement":"Required"`) {
			t.Errorf("stored %s, want it Required", stored)
		}
	})

	t.Run("the example pools are valid", func(t *testing.T) {
		contents := must(objectfile.ReadFS(manifests.FS, "examples/pools"))(t)
		expect.Must(t, cluster.ApplyDecoded(ctx, contents.Objects))
		if notes := must(objectfile.ReadFS(manifests.FS, "examples"))(t).Notes; len(notes) > 0 {
			t.Errorf("the examples give notes: %v", notes)
		}
	})

	t.Run("identities", func(t *testing.T) {
		account := sandboxtest.ServiceAccount(t, cluster, "team", "robot")
		user := must(cluster.User("someone", "viewers"))(t)
		for name, access := range map[string]sandbox.Access{"system:serviceaccount:team:robot": account, "someone": user} {
			if _, err := access.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), name) {
				t.Errorf("listing secrets: %v, want %s to be forbidden", err, name)
			}
		}
		nodes := must(cluster.User("system:node:b", "system:nodes"))(t).Client.CoreV1().Nodes()
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b", Labels: map[string]string{"node-restriction.kubernetes.io/pool": "p"}}}
		if _, err := nodes.Create(ctx, node, metav1.CreateOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("a kubelet set a restricted label: %v", err)
		}
		node.Labels = nil
		must(nodes.Create(ctx, node, metav1.CreateOptions{}))(t)
	})

	t.Run("restart", func(t *testing.T) {
		watch := must(core.Secrets("").Watch(ctx, metav1.ListOptions{}))(t)
		expect.Must(t, cluster.RestartAPIServer(ctx))
		if event, open := <-watch.ResultChan(); open && event.Type != "ERROR" {
			t.Errorf("a watch outlived the server: %v", event)
		}
		must(core.Nodes().Get(ctx, "a", metav1.GetOptions{}))(t)
	})

	t.Run("private, and gone after Close", func(t *testing.T) {
		dir := filepath.Dir(cluster.Kubeconfig)
		for path, want := range map[string]os.FileMode{dir: 0o700, cluster.Kubeconfig: 0o600} {
			if got := must(os.Stat(path))(t).Mode().Perm(); got != want {
				t.Errorf("%s has mode %v, want %v", path, got, want)
			}
		}
		expect.Must(t, cluster.Close())
		if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the directory is still there: %v", err)
		}
		if _, err := core.Nodes().Get(ctx, "a", metav1.GetOptions{}); err == nil {
			t.Error("the server still answers")
		}
		if !strings.Contains(log.String(), "Serving securely on 127.0.0.1:") {
			t.Errorf("the log does not show a server on loopback:\n%s", &log)
		}
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	// t.TempDir is too long for a socket, so the sandbox would not use it.
	parent := must(os.MkdirTemp("/tmp", "berth-test-"))(t)
	t.Cleanup(func() { expect.Must(t, os.RemoveAll(parent)) })
	t.Setenv("TMPDIR", parent)
	for flag, want := range map[string]string{"--no-such-flag": "no-such-flag", "--feature-gates=AllBeta=true": "whole process"} {
		if _, err := sandbox.Start(t.Context(), sandbox.Options{APIServerFlags: []string{flag}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error is %v, want it to contain %q", flag, err, want)
		}
	}
	// The server has begun its start-up hooks by the time it logs this.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := sandbox.Start(ctx, sandbox.Options{Log: tripwire{"Serving securely", cancel}}); !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v, want %v", err, context.Canceled)
	}
	if left := must(os.ReadDir(parent))(t); len(left) > 0 {
		t.Errorf("left behind %v", left)
	}
}

// tripwire is a log that calls trip when it is given text.
type tripwire struct {
	text string
	trip func()
}

func (w tripwire) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.trip()
	}
	return len(line), nil
}
