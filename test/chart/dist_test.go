package chart_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/test/chart"
)

// stubMake stands in for the cross-compiles, which take minutes each.
const stubMake = `#!/bin/sh
bin=${3#BIN=} programs=$2
if [ "$2" = build ]; then programs="berth-scheduler kubectl-berth"; fi
mkdir -p "$bin"
for program in $programs; do echo "$GOOS/$GOARCH" >"$bin/$program"; done
`

func TestDist(t *testing.T) {
	const url = "https://example.com/releases/v1.2.3"
	render(t, "") // This builds Helm.
	stubs, dist := t.TempDir(), filepath.Join(t.TempDir(), "dist")
	if err := os.WriteFile(filepath.Join(stubs, "make"), []byte(stubMake), 0o700); err != nil {
		t.Fatal(err)
	}
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = []string{"HOME=" + stubs, "PATH=" + stubs + string(os.PathListSeparator) + os.Getenv("PATH")}
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, output)
		}
		return string(output)
	}
	file := func(name string) []byte {
		t.Helper()
		data, err := os.ReadFile(filepath.Join(dist, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	run(chart.Path(t, "hack/dist.sh"), dist, "1.2.3", "registry.example.com:5000/berth:1.2.3", url, chart.Path(t, "bin/tools/helm"), "linux/arm64", "windows/amd64")

	var checksums string
	for _, name := range []string{
		"berth_1.2.3_linux_arm64.tar.gz", "kubectl-berth_1.2.3_linux_arm64.tar.gz", "kubectl-berth_1.2.3_windows_amd64.tar.gz", "berth-1.2.3.tgz", "berth.yaml", "install.yaml",
	} {
		checksums += fmt.Sprintf("%x  %s\n", sha256.Sum256(file(name)), name)
	}
	if diff := cmp.Diff(checksums, string(file("checksums.txt"))); diff != "" {
		t.Errorf("checksums.txt (-want +got):\n%s", diff)
	}
	if manifest := string(file("install.yaml")); !strings.Contains(manifest, `image: "registry.example.com:5000/berth:1.2.3"`) || strings.Contains(manifest, "localhost/") {
		t.Error("install.yaml does not name the release's image")
	}

	var krew struct {
		Spec struct {
			Platforms []struct {
				Selector         struct{ MatchLabels struct{ OS, Arch string } }
				URI, SHA256, Bin string
			}
		}
	}
	if err := yaml.Unmarshal(file("berth.yaml"), &krew); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, platform := range krew.Spec.Platforms {
		archive, selector := strings.TrimPrefix(platform.URI, url+"/"), platform.Selector.MatchLabels
		if archive == platform.URI || platform.SHA256 != fmt.Sprintf("%x", sha256.Sum256(file(archive))) {
			t.Errorf("krew could not fetch and verify %+v", platform)
		}
		built := strings.TrimSpace(run("tar", "-xzOf", filepath.Join(dist, archive), platform.Bin))
		got = append(got, fmt.Sprintf("%s/%s gets %s for %s", selector.OS, selector.Arch, platform.Bin, built))
	}
	if diff := cmp.Diff([]string{"linux/arm64 gets kubectl-berth for linux/arm64", "windows/amd64 gets kubectl-berth.exe for windows/amd64"}, got); diff != "" {
		t.Errorf("the krew manifest (-want +got):\n%s", diff)
	}
}

// A node that pulls from a name that is free to register runs whatever its next owner pushes.
func TestNoManifestNamesARegistryThatOthersCouldOwn(t *testing.T) {
	image := regexp.MustCompile(`\b(?:image|repository): "?([a-z0-9][^\s",}]*)`)
	owned := regexp.MustCompile(`^(localhost|registry\.k8s\.io|docker\.io/library)/`)
	manifests, found := os.DirFS(chart.Path(t, "manifests")), 0
	err := fs.WalkDir(manifests, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(manifests, path)
		for _, match := range image.FindAllSubmatch(text, -1) {
			found++
			if !owned.Match(match[1]) {
				t.Errorf("manifests/%s names the image %s", path, match[1])
			}
		}
		return err
	})
	if err != nil || found == 0 {
		t.Fatalf("found %d images: %v", found, err)
	}
}
