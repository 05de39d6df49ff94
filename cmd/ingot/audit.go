package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/manifest"
)

func init() {
	register(&cli.Command{
		Name:      "audit",
		Usage:     "trace the tensors of a GGUF without receipts to their sources",
		ArgsUsage: "FILE",
		Description: "A tensor is exact (the source's bytes, or a known encoder's), consistent (rounded from the\n" +
			"source), near (error feedback or light training), foreign, or unchecked.",
		Flags: append(samplingFlags("compare random rows of each tensor only"),
			&cli.StringSliceFlag{Name: "source", TakesFile: true, Usage: "compare with `SRC` (required); repeat it for a donor"},
			&cli.BoolFlag{Name: "all", Usage: "list exact and consistent tensors too", DisableDefaultText: true},
		),
		Action: runAudit,
	})
}

func runAudit(c *cli.Context) (err error) {
	opts := audit.TraceOptions{Sources: c.StringSlice("source"), Progress: byteProgress}
	if len(opts.Sources) == 0 {
		return usageError(c, "--source is required")
	}
	if opts.Sampling, err = sampling(c); err != nil {
		return err
	}
	trace, err := audit.TraceFile(c.Context, c.Args().First(), opts)
	if err != nil {
		return err
	}
	return show(c, trace, func(w io.Writer) {
		counts := map[audit.Verdict]int{}
		for _, t := range trace.Tensors {
			counts[t.Verdict]++
			if explained := t.Verdict == audit.Exact || t.Verdict == audit.Consistent; !explained || c.Bool("all") || t.Source != opts.Sources[0] {
				line(w, "%s\t%s\t%v\t%s", t.Verdict, oneLine(t.Name), t.Type, oneLine(describeTraced(t)))
			}
		}
		if len(trace.Absent) > 0 {
			line(w, "only in the source: %s", oneLine(manifest.Some(trace.Absent)))
		}
		var summary []string
		for _, verdict := range audit.Verdicts {
			summary = append(summary, fmt.Sprint(counts[verdict], " ", verdict))
		}
		if s := opts.Sampling; s.Rows > 0 {
			summary = append(summary, fmt.Sprintf("by %s of each (seed %d)", manifest.Count(s.Rows, "row"), s.Seed))
		}
		line(w, "%s: %s", manifest.Count(len(trace.Tensors), "tensor"), strings.Join(summary, ", "))
	})
}

func describeTraced(t audit.Traced) string {
	var parts []string
	if t.Error > 0 {
		parts = append(parts, fmt.Sprintf("%.3g%% from %s", 100*t.Error, t.Source))
	} else if t.Source != "" {
		parts = append(parts, "of "+t.Source)
	}
	if t.Note != "" {
		parts = append(parts, t.Note)
	}
	return strings.Join(parts, "; ")
}
