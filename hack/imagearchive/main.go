// Command imagearchive writes Berth's image as an OCI archive. It runs in the project's root.
package main

import (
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
	if err := write(path, archive); err != nil {
		log.Fatal(err)
	}
	log.Printf("Wrote %s to %s", archive.Tag, path)
}

// write leaves no partial archive.
func write(path string, archive image.Archive) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(archive.Write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
