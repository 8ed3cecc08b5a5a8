package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/kubectl/pkg/cmd/annotate"
	"k8s.io/kubectl/pkg/cmd/create"
	cmddelete "k8s.io/kubectl/pkg/cmd/delete"
	"k8s.io/kubectl/pkg/cmd/drain"
	"k8s.io/kubectl/pkg/cmd/get"
	"k8s.io/kubectl/pkg/cmd/label"
	"k8s.io/kubectl/pkg/cmd/patch"
	"k8s.io/kubectl/pkg/cmd/scale"
	"k8s.io/kubectl/pkg/cmd/taint"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"k8s.io/kubectl/pkg/cmd/wait"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/test/expect"
)

// TestMain is kubectl when it is run by that name, so that the tests need none installed.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != "kubectl" {
		os.Exit(m.Run())
	}
	root, flags := &cobra.Command{Use: "kubectl"}, genericclioptions.NewConfigFlags(true)
	flags.AddFlags(root.PersistentFlags())
	f, streams := cmdutil.NewFactory(flags), genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	root.AddCommand(
		annotate.NewCmdAnnotate("kubectl", f, streams), create.NewCmdCreate(f, streams), cmddelete.NewCmdDelete(f, streams), drain.NewCmdUncordon(f, streams),
		get.NewCmdGet("kubectl", f, streams), label.NewCmdLabel(f, streams), patch.NewCmdPatch(f, streams), scale.NewCmdScale(f, streams),
		taint.NewCmdTaint(f, streams), wait.NewCmdWait(f, streams),
	)
	if root.Execute() != nil {
		os.Exit(1)
	}
}

// paste runs a command line in a shell whose kubectl knows only the sandbox.
func (l lab) paste(command string) error {
	self, err := os.Executable()
	expect.Must(l.T, err)
	dir := l.TempDir()
	expect.Must(l.T, os.Symlink(self, filepath.Join(dir, "kubectl")))
	shell := exec.CommandContext(l.Context(), "/bin/sh", "-c", command)
	shell.Dir, shell.Env = dir, []string{"PATH=" + dir, "HOME=" + dir, "KUBECONFIG=" + l.Kubeconfig}
	if out, err := shell.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, out)
	}
	return nil
}

// apply runs a change's command as it was printed.
func (l lab) apply(change fix.Change) {
	l.Helper()
	// A rollout may have taken a pod since the report was made. Callers check the outcome.
	if err := l.paste(change.Command); err != nil && (change.Action != fix.Evict || !strings.Contains(err.Error(), "not found")) {
		l.Fatal(err)
	}
	if change.APIVersion == appsv1.SchemeGroupVersion.String() {
		l.awaitObserved(l.resource(change.APIVersion, change.Kind, change.Namespace), change.Name)
	}
}
