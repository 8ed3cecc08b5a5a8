package harness

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

// Account returns access as one of the release's service accounts.
func (c *Cluster) Account(t testing.TB, name string) sandbox.Access {
	t.Helper()
	_, err := c.Client.CoreV1().ServiceAccounts(Namespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.Must(t, err)
	access := sandboxtest.ServiceAccount(t, c.Cluster, Namespace, name)
	return access
}

// Run starts the program of one of the release's Deployments as a kubelet would: with the container's arguments,
// environment and ConfigMaps, and the pod's service account. flags come last, and so win: use them to move its
// ports to loopback.
func (c *Cluster) Run(t testing.TB, deployment string, flags ...string) *Process {
	t.Helper()
	pod := c.podSpec(t, deployment)
	container := pod.Containers[0]
	args := slices.Concat(container.Command[1:], container.Args)
	replace := func(from, to string) {
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], from, to)
		}
	}
	for _, mount := range container.VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if volume.ConfigMap != nil {
			replace(mount.MountPath, c.mount(t, volume.ConfigMap.Name))
		}
	}
	var env []string
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			variable.Value = map[string]string{"metadata.namespace": Namespace, "metadata.name": deployment}[from.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
		replace("$("+variable.Name+")", variable.Value)
	}
	args = append(args, "--kubeconfig="+c.Account(t, pod.ServiceAccountName).Kubeconfig)
	return Spawn(t, Program(t, path.Base(container.Command[0])), env, append(args, flags...)...)
}

func (c *Cluster) podSpec(t testing.TB, name string) corev1.PodSpec {
	t.Helper()
	deployment, err := c.Client.AppsV1().Deployments(Namespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.Must(t, err)
	return deployment.Spec.Template.Spec
}

func (c *Cluster) mount(t testing.TB, name string) (dir string) {
	t.Helper()
	configMap, err := c.Client.CoreV1().ConfigMaps(Namespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.Must(t, err)
	dir = t.TempDir()
	for file, text := range configMap.Data {
		expect.Must(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o400))
	}
	return dir
}
