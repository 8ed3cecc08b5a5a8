package image

import (
	"path/filepath"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
)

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
