package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "verify",
		Usage:     "check files against their receipts",
		ArgsUsage: "PATH",
		Description: "PATH is a build's folder, one of its files, a manifest, any folder with a SHA256SUMS or\n" +
			"a model.sig, or hf:owner/repo, whose weights are checked by the Hub's digests.",
		Flags: append(samplingFlags("derive random rows of each tensor from the sources again"), copiesFlag(),
			&cli.StringFlag{Name: "key", TakesFile: true, Usage: "require a signature by the public key in `FILE`"},
		),
		Action: runVerify,
	})
}

func runVerify(c *cli.Context) (err error) {
	opts := audit.VerifyOptions{Sources: c.StringSlice("source"), Progress: byteProgress}
	if opts.Sampling, err = sampling(c); err != nil {
		return err
	}
	if c.IsSet("key") {
		pem, err := os.ReadFile(c.String("key"))
		if err == nil {
			opts.Key, err = manifest.ParsePublicKey(pem)
		}
		if err != nil {
			return fmt.Errorf("--key %s: %w", c.String("key"), err)
		}
	}
	return check(c, func(target *audit.Target) (manifest.Findings, error) { return target.Verify(c.Context, opts) })
}

// check runs checks on the command's argument, and prints the findings.
func check(c *cli.Context, run func(*audit.Target) (manifest.Findings, error)) error {
	target, err := audit.Open(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	findings, err := run(target)
	if err = errors.Join(err, target.Close()); err != nil {
		return err
	}
	checked, claimed, failed := findings.With(manifest.Checked), findings.With(manifest.Claimed), findings.With(manifest.Failed)
	result := struct {
		OK       bool              `json:"ok"`
		Findings manifest.Findings `json:"findings"`
	}{len(failed) == 0, findings}
	err = show(c, result, func(w io.Writer) {
		for _, group := range []manifest.Findings{checked, claimed, failed} {
			for _, f := range group {
				line(w, "%s\t%s: %s", strings.Replace(string(f.Status), "failed", "FAILED", 1), oneLine(f.Subject), oneLine(f.Detail))
			}
		}
		line(w, "%d checked, %d only claimed, %d failed", len(checked), len(claimed), len(failed))
	})
	return errors.Join(err, findings.Err())
}

// oneLine keeps a stranger's text from passing for a line of our own.
func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func copiesFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "source", TakesFile: true, Usage: "read one of the manifest's sources from `[NAME=]PATH`"}
}

func samplingFlags(usage string) []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "sample", Usage: usage + ", by ranged reads", DisableDefaultText: true},
		&cli.IntFlag{Name: "rows", Value: 2, Usage: "sample `N` rows of each tensor"},
		&cli.Uint64Flag{Name: "seed", Usage: "choose the rows by `SEED`", DefaultText: "a new one"},
	}
}

func sampling(c *cli.Context) (audit.Sampling, error) {
	switch {
	case !c.Bool("sample") && !c.IsSet("rows") && !c.IsSet("seed"):
		return audit.Sampling{}, nil
	case c.Int("rows") < 1:
		return audit.Sampling{}, usageError(c, "--rows must be at least 1")
	case c.IsSet("seed"):
		return audit.Sampling{Rows: c.Int("rows"), Seed: c.Uint64("seed")}, nil
	}
	return audit.Sampling{Rows: c.Int("rows"), Seed: uint64(rand.Uint32())}, nil
}

// byteProgress is an audit.Progress.
func byteProgress(step string, total int64) func(bytes int64) {
	var done atomic.Int64
	return func(bytes int64) { terminal.progress(step, recipes.Bytes, done.Add(bytes), total) }
}
