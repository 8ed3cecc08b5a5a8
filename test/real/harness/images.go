//go:build linux

package harness

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"runtime"
	"testing"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"

	"berth.dev/berth/internal/image"
	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

// RigImage is on every node. Its entry point is the rig, and it idles unless a pod gives it args.
const RigImage = "localhost/rig:test"

func testImage(tag string, files map[string]string, config registryv1.Config) image.Archive {
	return image.Archive{Tag: tag, Uncompressed: true, Images: []image.Image{{Architecture: runtime.GOARCH, Files: files, Config: config}}}
}

func rigImage(t testing.TB) image.Archive {
	return testImage(RigImage, map[string]string{"/rig": rig(t)}, registryv1.Config{Entrypoint: []string{"/rig"}, Cmd: []string{"idle"}, User: "65535:65535"})
}

// programImage returns localhost/name:tag, which runs program as /bin/name.
func programImage(t testing.TB, name, tag, program string) image.Archive {
	t.Helper()
	contents := map[string]string{"/bin/" + name: program}
	// conda-forge's programs need the C library's loader, though ldd calls them static.
	libraries, err := chart.Output(t, "", "ldd", "/bin/sh")
	expect.Must(t, err)
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(libraries, -1) {
		contents[library] = library
	}
	return testImage("localhost/"+name+":"+tag, contents, registryv1.Config{Entrypoint: []string{"/bin/" + name}, Env: []string{"PATH=/bin"}})
}

func (n *Node) load(t testing.TB, archive image.Archive) {
	t.Helper()
	var written bytes.Buffer
	expect.Must(t, archive.Write(&written))
	n.importImage(t, &written)
}

// loadBerth imports what `make image-archive` has built.
func (n *Node) loadBerth(t testing.TB) {
	t.Helper()
	archive, err := os.Open(chart.Path(t, "bin/berth-image.tar"))
	expect.Must(t, err)
	defer archive.Close()
	n.importImage(t, archive)
}

// importImage works from inside the node, so that the image's page cache is the node's.
func (n *Node) importImage(t testing.TB, archive io.Reader) {
	t.Helper()
	_, err := n.run(t, archive, "ctr", "--namespace=k8s.io", "images", "import", "-")
	expect.Must(t, err)
}
