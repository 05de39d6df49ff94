// Package demo embeds the two tiny checkpoints that the demo recipe builds from.
package demo

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
)

// Model returns the files of "tiny-base" or "tiny-tuned".
func Model(name string) (fs.FS, error) {
	packed, err := models.ReadFile("models/" + name + ".zip")
	if err != nil {
		return nil, fmt.Errorf("no built-in model %q: tiny-base and tiny-tuned are built in, unless ingot was compiled with -tags nodemo", name)
	}
	return zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
}
