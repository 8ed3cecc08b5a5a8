// Command imagearchive writes Berth's image as an OCI archive. It runs in the project's root.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"path/filepath"

	"berth.dev/berth/internal/image"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: imagearchive FILE TAG BIN ARCHITECTURE...\nThe programs of each architecture are in BIN/linux-ARCHITECTURE.")
	}
	path, archive := os.Args[1], image.Archive{Tag: os.Args[2]}
	for _, architecture := range os.Args[4:] {
		archive.Images = append(archive.Images, image.Berth(architecture, filepath.Join(os.Args[3], "linux-"+architecture), "LICENSE"))
	}
	// It is built in memory, so that a failed build leaves no partial archive.
	var built bytes.Buffer
	if err := archive.Write(&built); err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, built.Bytes(), 0o644)); err != nil {
		log.Fatal(err)
	}
	log.Printf("Wrote %s to %s", archive.Tag, path)
}
