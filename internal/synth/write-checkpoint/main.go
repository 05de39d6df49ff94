// Command write-checkpoint writes a seeded checkpoint with random weights:
//
//	go run ./internal/synth/write-checkpoint [flags] GEOMETRY DIR
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/ingot-build/ingot/internal/synth"
)

var (
	seed   = flag.Uint64("seed", 0, "the seed of the weights")
	shards = flag.Int("shards", 1, "the number of safetensors files")
	layers = flag.Int("layers", 0, "the number of blocks, if not the geometry's")
	noHead = flag.Bool("no-mtp", false, "leave the MTP head out")
	vision = flag.Bool("vision", false, "add the vision tower")
	sparse = flag.Bool("sparse", false, "write headers only, and holes for the weights")
)

func main() {
	flag.Parse()
	if flag.NArg() != 2 {
		fmt.Fprintf(os.Stderr, "usage: write-checkpoint [flags] GEOMETRY DIR\ngeometries: %s\n", strings.Join(synth.Names(), ", "))
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err := write(flag.Arg(0), flag.Arg(1)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func write(geometry, dir string) error {
	spec, err := synth.Geometry(geometry)
	if err != nil {
		return err
	}
	spec.Seed, spec.Shards, spec.Vision, spec.Head = *seed, *shards, *vision, spec.Head && !*noHead
	if *layers > 0 {
		spec.Config["num_hidden_layers"] = *layers
		delete(spec.Config, "layer_types")
	}
	folder, err := spec.Folder()
	if err != nil {
		return err
	}
	if *sparse {
		return folder.WriteSparse(context.Background(), dir)
	}
	return folder.Write(context.Background(), dir)
}
