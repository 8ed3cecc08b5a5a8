// Package image writes container images as archives, from local files and with no container engine.
package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/name"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image is a Linux image with one layer.
type Image struct {
	// Architecture is a value of GOARCH.
	Architecture string
	// Files maps paths in the image to the local files that they are copies of, and Links to their targets.
	Files, Links map[string]string
	Config       registryv1.Config
}

// Archive is one name for the images of several architectures.
type Archive struct {
	// Tag is the whole name, such as localhost/berth:0.3.0.
	Tag    string
	Images []Image
	// Uncompressed saves time where the archive never leaves the machine.
	Uncompressed bool
}

// Write writes an OCI archive, as `ctr images import`, skopeo and minikube read. The same files give the same digests.
func (a Archive) Write(w io.Writer) (err error) {
	tag, err := name.NewTag(a.Tag)
	if err != nil {
		return err
	}
	var index registryv1.ImageIndex = empty.Index
	var native registryv1.Image
	for _, image := range a.Images {
		built, err := image.build(a.Uncompressed)
		if err != nil {
			return fmt.Errorf("image %s for %s: %w", a.Tag, image.Architecture, err)
		}
		if native == nil || image.Architecture == runtime.GOARCH {
			native = built
		}
		platform := &registryv1.Platform{OS: "linux", Architecture: image.Architecture}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: built, Descriptor: registryv1.Descriptor{Platform: platform}})
	}

	dir, err := os.MkdirTemp("", "image-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	root, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// The kubelet asks containerd for the name in full, with docker.io where the library has index.docker.io.
	names := map[string]string{"io.containerd.image.name": strings.Replace(tag.Name(), name.DefaultRegistry+"/", "docker.io/", 1), "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := root.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	if err := writeDockerManifest(root, a.Tag, native); err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close())
}

// writeDockerManifest adds the file that minikube and older Docker read in place of the index. It can name only one image for a tag.
func writeDockerManifest(root layout.Path, tag string, image registryv1.Image) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(of registryv1.Descriptor) string { return path.Join("blobs", of.Digest.Algorithm, of.Digest.Hex) }
	data, err := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{tag}, Layers: []string{blob(manifest.Layers[0])}}})
	return errors.Join(err, root.WriteFile("manifest.json", data, 0o644))
}

func (i Image) build(uncompressed bool) (registryv1.Image, error) {
	files, err := i.tar()
	if err != nil {
		return nil, err
	}
	layer := static.NewLayer(files, types.OCIUncompressedLayer)
	if !uncompressed {
		if layer, err = tarball.LayerFromOpener(layer.Uncompressed, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching); err != nil {
			return nil, err
		}
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&registryv1.ConfigFile{OS: "linux", Architecture: i.Architecture, Config: i.Config, RootFS: registryv1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (i Image) tar() ([]byte, error) {
	tree := fstest.MapFS{}
	add := func(name string, data []byte, mode fs.FileMode) {
		tree[name[1:]] = &fstest.MapFile{Data: data, Mode: mode}
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			tree[dir[1:]] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
		}
	}
	for link, target := range i.Links {
		add(link, []byte(target), fs.ModeSymlink|0o777)
	}
	for file, source := range i.Files {
		info, statErr := os.Stat(source)
		content, err := os.ReadFile(source)
		if err := cmp.Or(statErr, err); err != nil {
			return nil, err
		}
		// The image's user is not the owner, so the mode must not depend on the builder's umask.
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		add(file, content, mode)
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	err := errors.Join(archive.AddFS(tree), archive.Close())
	return layer.Bytes(), err
}

// Berth returns the image that the Dockerfile builds. binDir holds the programs, built for Linux on architecture.
func Berth(architecture, binDir, licenseFile string) Image {
	return Image{
		Architecture: architecture,
		Files: map[string]string{
			"/berth-scheduler":  filepath.Join(binDir, "berth-scheduler"),
			"/berth-guard":      filepath.Join(binDir, "berth-guard"),
			"/berth-controller": filepath.Join(binDir, "berth-controller"),
			"/LICENSE":          licenseFile,
		},
		// Under this name it is the cluster's only scheduler, so the image can stand in for kube-scheduler's.
		Links: map[string]string{"/usr/local/bin/kube-scheduler": "/berth-scheduler"},
		Config: registryv1.Config{
			Entrypoint: []string{"/berth-scheduler"},
			Env:        []string{"PATH=/usr/local/bin"},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title":       "Berth",
				"org.opencontainers.image.description": "A second Kubernetes scheduler, with its guard and its optional controller",
				"org.opencontainers.image.licenses":    "Apache-2.0",
			},
		},
	}
}
