package main

import (
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "reproduce",
		Usage:     "build a manifest again and compare",
		ArgsUsage: "MANIFEST",
		Description: "MANIFEST is a manifest, a folder that holds one, or hf:owner/repo. It may be a stranger's:\n" +
			"it runs no command, and reads no local source that --source does not name.",
		Flags: append(deviceFlags(), copiesFlag(),
			&cli.BoolFlag{Name: "rerun", Usage: "run the stages that run a model, in place of taking their files by digest", DisableDefaultText: true},
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: "keep the files in `DIR`, a new or empty folder", DefaultText: "hash them only"},
		),
		Action: runReproduce,
	})
}

func runReproduce(c *cli.Context) error {
	opts := audit.ReproduceOptions{Sources: c.StringSlice("source"), Rerun: c.Bool("rerun"), Progress: byteProgress, Build: recipes.Options{
		Dir: c.String("output"), Device: c.String("device"), Memory: int64(sizeOf(c, "memory")), Progress: terminal.progress, Log: terminal.log,
	}}
	return check(c, func(target *audit.Target) (manifest.Findings, error) { return target.Reproduce(c.Context, opts) })
}
