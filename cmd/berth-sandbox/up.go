package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/controller"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/manifests"
)

type upOptions struct {
	files      []string
	configFile string
	log        logFlag

	berth       *config.KubeSchedulerConfiguration
	objects     []objectfile.Object
	out, errOut io.Writer
}

func newUpCommand() *cobra.Command {
	var o upOptions
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster for kubectl, with the stock scheduler and Berth, until Ctrl-C",
		Example: "  berth-sandbox up\n" +
			"  berth-sandbox up -f manifests/examples/full-workers\n" +
			"  kubectl get nodes -o yaml | berth-sandbox up -f - --config berth.yaml",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.out, o.errOut = cmd.OutOrStdout(), cmd.ErrOrStderr()
			// Until the input is read there is nothing to clean up, and a signal may simply end the process.
			if err := o.load(cmd.InOrStdin()); err != nil {
				return err
			}
			return o.log.with(cmd.Context(), o.run)
		},
	}
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil,
		"load nodes and other objects from this `path`: a file, a directory, or - for stdin; may be repeated (default: four sample nodes)")
	cmd.Flags().StringVar(&o.configFile, "config", "", "run Berth with the KubeSchedulerConfiguration in this `file`")
	o.log.addTo(cmd)
	return cmd
}

func (o *upOptions) load(stdin io.Reader) (err error) {
	if o.configFile == "" {
		o.berth, err = schedconfig.Default()
	} else {
		o.berth, err = schedconfig.Load(o.configFile)
	}
	if err != nil {
		return err
	}
	var contents objectfile.Contents
	if len(o.files) == 0 {
		contents, err = objectfile.ReadFS(manifests.FS, "examples/nodes.yaml")
	} else {
		contents, err = objectfile.Read(o.files, stdin)
	}
	for _, note := range contents.Notes {
		report(o.errOut, "note", note.String())
	}
	o.objects = contents.Objects
	return err
}

func (o *upOptions) run(ctx context.Context, log *os.File) (err error) {
	if _, err := fmt.Fprintln(o.out, "Starting etcd, kube-apiserver and the controllers..."); err != nil {
		return err
	}
	cluster, err := sandbox.Start(ctx, sandbox.Options{Controllers: true, Kubelet: true, PoolCRD: true, Log: log})
	if err == nil {
		defer func() { err = errors.Join(err, cluster.Close()) }()
		err = o.serve(ctx, cluster, log.Name())
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (o *upOptions) serve(ctx context.Context, cluster *sandbox.Cluster, logPath string) error {
	if err := cluster.ApplyDecoded(ctx, o.objects); err != nil && ctx.Err() == nil {
		report(o.errOut, "not loaded", err.Error())
	}
	cluster.Go("berth-controller", func(ctx context.Context, restConfig *rest.Config) error {
		return controller.Run(ctx, restConfig, controller.DefaultOptions(admission.DefaultNamespace))
	})
	// The schedulers come last, so that they place the loaded pods with every node and pool in view.
	cluster.StartScheduler(o.berth)
	if !slices.ContainsFunc(o.berth.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == corev1.DefaultSchedulerName }) {
		stock, err := schedconfig.Stock()
		if err != nil {
			return err
		}
		cluster.StartScheduler(stock)
	}
	nodes, err := cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(o.out, ready, cluster.Config.Host, len(nodes.Items), text.Safe(logPath),
		cluster.Kubeconfig, text.Safe(o.berth.Profiles[0].SchedulerName))
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_, _ = fmt.Fprintln(o.out, "Stopping and cleaning up...") // After a hang-up there is no terminal.
	case <-cluster.Failed(): //nolint:errcheck // Close returns the error.
	}
	return nil
}

const ready = `The sandbox is ready.

  Server:  %s
  Nodes:   %d
  Log:     %s

In another terminal:

  export KUBECONFIG=%s
  kubectl get nodes
  kubectl run hello --image=nginx --overrides='{"spec":{"schedulerName":"%s"}}'
  kubectl get pods -A -o wide

No container really runs. Ctrl-C stops the sandbox and deletes it.
`
