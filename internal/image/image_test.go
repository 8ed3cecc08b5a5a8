package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/google/go-cmp/cmp"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"berth.dev/berth/test/expect"
)

// unpack writes the archive, and reads it back as a layout.
func unpack(t *testing.T, archive Archive) registryv1.ImageIndex {
	var written bytes.Buffer
	expect.Must(t, archive.Write(&written))
	// This is how minikube reads it.
	docker, err := tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(written.Bytes())), nil }, nil)
	expect.Must(t, err)
	expect.Must(t, validate.Image(docker, validate.Fast))
	dir := t.TempDir()
	for name, content := range entries(t, &written) {
		if name.Typeflag == tar.TypeReg {
			expect.Must(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name.Name)), 0o755))
			expect.Must(t, os.WriteFile(filepath.Join(dir, name.Name), content, 0o600))
		}
	}
	root, err := layout.ImageIndexFromPath(dir)
	expect.Must(t, err)
	expect.Must(t, validate.Index(root))
	return root
}

func entries(t *testing.T, r io.Reader) iter.Seq2[*tar.Header, []byte] {
	return func(yield func(*tar.Header, []byte) bool) {
		for files := tar.NewReader(r); ; {
			header, err := files.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			expect.Must(t, err)
			content, err := io.ReadAll(files)
			expect.Must(t, err)
			if !yield(header, content) {
				return
			}
		}
	}
}

func TestWrite(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]fs.FileMode{"berth-scheduler": 0o700, "berth-controller": 0o755, "berth-guard": 0o755, "LICENSE": 0o600} {
		expect.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("the "+name), mode))
	}
	license := filepath.Join(dir, "LICENSE")
	archive := Archive{Tag: "example/berth:1", Images: []Image{Berth("amd64", dir, license), Berth("arm64", dir, license)}}
	root := unpack(t, archive)
	named, err := root.IndexManifest()
	expect.Must(t, err)
	again, err := unpack(t, archive).IndexManifest()
	expect.Must(t, err)
	if diff := cmp.Diff(named, again); diff != "" {
		t.Errorf("the same files gave two different images:\n%s", diff)
	}

	index, err := root.ImageIndex(named.Manifests[0].Digest)
	expect.Must(t, err)
	platforms, err := index.IndexManifest()
	expect.Must(t, err)
	got := []string{named.Manifests[0].Annotations["io.containerd.image.name"]}
	for _, manifest := range platforms.Manifests {
		got = append(got, manifest.Platform.String())
	}
	arm, err := index.Image(platforms.Manifests[1].Digest)
	expect.Must(t, err)
	layers, err := arm.Layers()
	expect.Must(t, err)
	files, err := layers[0].Uncompressed()
	expect.Must(t, err)
	defer files.Close()
	for header, content := range entries(t, files) {
		got = append(got, fmt.Sprintf("%s %o %s%s", header.Name, header.Mode, content, header.Linkname))
	}
	want := []string{
		"docker.io/example/berth:1", "linux/amd64", "linux/arm64",
		"LICENSE 644 the LICENSE",
		"berth-controller 755 the berth-controller",
		"berth-guard 755 the berth-guard",
		"berth-scheduler 755 the berth-scheduler",
		"usr/ 755 ", "usr/local/ 755 ", "usr/local/bin/ 755 ", "usr/local/bin/kube-scheduler 777 /berth-scheduler",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the archive (-want +got):\n%s", diff)
	}
}

func TestWriteNamesAMissingFile(t *testing.T) {
	err := Archive{Tag: "localhost/berth:1", Images: []Image{Berth("amd64", "no-programs", "../../LICENSE")}}.Write(io.Discard)
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "no-programs") {
		t.Errorf("got %v, want an error that names the file", err)
	}
}

func TestBerthAgreesWithTheDockerfile(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	expect.Must(t, err)
	berth := Berth("", "/out", "/src/LICENSE")
	wants := []string{"USER " + berth.Config.User, fmt.Sprintf("ENTRYPOINT %q", berth.Config.Entrypoint), "ENV " + berth.Config.Env[0]}
	for link, target := range berth.Links {
		wants = append(wants, "ln -s "+target+" /links/"+filepath.Base(link), "/links/ "+filepath.Dir(link)+"/")
	}
	for _, source := range berth.Files {
		wants = append(wants, " "+source+" ")
	}
	for key, value := range berth.Config.Labels {
		wants = append(wants, fmt.Sprintf("%s=%q", key, value))
	}
	for _, want := range wants {
		if !strings.Contains(string(dockerfile), want) {
			t.Errorf("the Dockerfile lacks %s", want)
		}
	}
}
