package main

import (
	"io"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/manifest"
)

func init() {
	register(&cli.Command{
		Name:        "publish",
		Usage:       "verify a folder and upload it to the Hub in one commit",
		ArgsUsage:   "DIR hf:OWNER/REPO",
		Description: "Uploads the receipts, the files that they list, the card and the report. Run it again to resume.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "dry-run", Usage: "verify and list the files, and contact no server", DisableDefaultText: true},
			&cli.BoolFlag{Name: "public", Usage: "make a new repository public in place of private", DisableDefaultText: true},
			&cli.BoolFlag{Name: "with-prompts", Usage: "allow files that quote your own prompts", DisableDefaultText: true},
			&cli.StringFlag{Name: "message", Aliases: []string{"m"}, Value: "Publish with ingot", Usage: "the commit's `SUMMARY`"},
		},
		Action: runPublish,
	})
}

func runPublish(c *cli.Context) error {
	opts := audit.PublishOptions{
		Repository: c.Args().Get(1), Message: c.String("message"), Progress: byteProgress,
		Public: c.Bool("public"), WithPrompts: c.Bool("with-prompts"), DryRun: c.Bool("dry-run"),
	}
	if opts.Message == "" {
		return usageError(c, "--message is empty")
	}
	published, err := audit.Publish(c.Context, c.Args().First(), opts)
	if err != nil {
		return err
	}
	return show(c, published, func(w io.Writer) {
		for _, file := range published.Files {
			line(w, "%s\t%s", file.Name, humanize.Bytes(uint64(file.Size)))
		}
		if len(published.Left) > 0 {
			line(w, "left out, since no receipt lists them: %s", manifest.Some(published.Left))
		}
		if len(published.Others) > 0 {
			line(w, "the repository also holds, untouched: %s", manifest.Some(published.Others))
		}
		switch files := manifest.Count(len(published.Files), "file"); {
		case opts.DryRun:
			line(w, "would publish %s to %s", files, published.URL)
		case published.Created && !opts.Public:
			line(w, "published %s to %s, a new private repository, as commit %s", files, published.URL, published.Commit)
		default:
			line(w, "published %s to %s as commit %s", files, published.URL, published.Commit)
		}
	})
}
