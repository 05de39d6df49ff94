package main

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/report"
)

func init() {
	register(&cli.Command{
		Name:        "report",
		Usage:       "write a manifest's model card, web page and in-toto statement",
		ArgsUsage:   "MANIFEST",
		Description: "MANIFEST is a manifest, a folder that holds one, or hf:owner/repo.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: "write into the folder `DIR`", DefaultText: "the manifest's"},
			&cli.BoolFlag{Name: "force", Usage: "replace a card or page that was edited", DisableDefaultText: true},
		},
		Action: runReport,
	})
}

func runReport(c *cli.Context) error {
	target, err := audit.Open(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	m, err := target.Manifest()
	if err = errors.Join(err, target.Close()); err != nil {
		return err
	}
	dir := cmp.Or(c.String("output"), target.Dir)
	if dir == "" {
		return usageError(c, "--output is required for a manifest on the Hub")
	}
	paths, err := report.Write(m, dir, c.Bool("force"))
	if err != nil {
		return err
	}
	return show(c, paths, func(w io.Writer) { line(w, "%s", strings.Join(paths, "\n")) })
}
