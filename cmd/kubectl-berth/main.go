// Command kubectl-berth is a kubectl plugin that runs the real scheduler to say why pods are Pending.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's ways to log in
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kubectl"
)

// heapTarget makes the collector work harder near the largest inputs, where it would otherwise let the heap double.
const heapTarget = 2 << 30

func main() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(heapTarget)
	}
	// The scheduler's log is written for a server. What matters of it reaches the user as an error or a note.
	klog.SetLogger(logr.Discard())
	os.Exit(kubectl.Run(context.Background(), kubectl.Arguments(os.Args), genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
