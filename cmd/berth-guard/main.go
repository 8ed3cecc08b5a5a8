// Command berth-guard limits the pod that is about to take a control-plane node's last memory.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/guard"
	"berth.dev/berth/internal/version"
)

func main() {
	if err := run(); err != nil {
		klog.ErrorS(err, "The node is not guarded")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}

func run() error {
	var reserve resource.QuantityValue
	pflag.Var(&reserve, "reserve", "Act when the node has less memory than this left, such as 512Mi. The default is an eighth of its memory, and at most 384Mi.")
	nodeName := pflag.String("node", os.Getenv("NODE_NAME"), "The name of this node. The default is $NODE_NAME.")
	podUID := pflag.String("pod-uid", os.Getenv("POD_UID"), "The UID of the guard's own pod, by which it finds the kubelet's cgroups. The default is $POD_UID.")
	cgroups := pflag.String("cgroups", "/host/cgroup", "Where the host's /sys/fs/cgroup is mounted.")
	check := pflag.Bool("check", false, "Only check that a limit can be set, and exit.")
	showVersion := pflag.Bool("version", false, "Print the version, and exit.")
	pflag.Parse()
	switch {
	case *showVersion:
		_, err := fmt.Println(version.String())
		return err
	case *nodeName == "" || *podUID == "":
		return errors.New("--node and --pod-uid are required: berth-guard runs as a pod, from the chart's DaemonSet")
	case reserve.Sign() < 0:
		return fmt.Errorf("--reserve is %s, and can't be negative", &reserve)
	}

	node, err := guard.FindNode("/proc/meminfo", *cgroups, types.UID(*podUID))
	if err != nil || *check {
		return err
	}
	bytes, err := node.Reserve(reserve.Value())
	if err != nil {
		return err
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	api, err := guard.Connect(ctx, config, *nodeName)
	if err != nil {
		return err
	}
	return guard.New(node, bytes, api).Run(ctx)
}
