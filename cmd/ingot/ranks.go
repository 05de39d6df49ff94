package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/corpus"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/manifest"
	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:      "ranks",
		Usage:     "rank tokens by how often a model generates them",
		ArgsUsage: "MODEL",
		Flags: slices.Concat(outputFlags("write the ranks to `FILE`, and as text to FILE.txt"), []cli.Flag{
			&cli.IntFlag{Name: "top", Usage: "keep `N` ids", DefaultText: "32768"},
			&cli.StringFlag{Name: "method", Usage: "rank by `METHOD`: mass, or counts as memra does", DefaultText: "mass"},
			&cli.StringFlag{Name: "d2t", Usage: "store ids as `TYPE`: i32 or i64", DefaultText: "i32"},
			&cli.BoolFlag{Name: "sglang", Usage: "also write SGLang's token map to FILE.pt", DisableDefaultText: true},
			&cli.BoolFlag{Name: "validate", Usage: "time drafting with the trimmed head against the full one", DisableDefaultText: true},
			hiddenFlag(),
			&cli.StringSliceFlag{Name: "corpus", TakesFile: true, Usage: "rank the corpus in `FILE` and generate nothing; repeat to merge"},
		}, generationFlags("4 x top, or 16 x top on a GPU"), sessionFlags(), deviceFlags()),
		Action: mineRanks,
	})
}

// answerFlags say how a model answers; miningOf reads them, and those of the next two.
func answerFlags() []cli.Flag {
	return []cli.Flag{
		&cli.IntFlag{Name: "max-tokens", Usage: "end each answer after `N` tokens", DefaultText: strconv.Itoa(corpus.DefaultMaxTokens)},
		&cli.Float64Flag{Name: "temperature", Aliases: []string{"temp"}, Usage: "sample at temperature `T`", DefaultText: "0, greedy"},
		&cli.IntFlag{Name: "top-k", Usage: "sample among the `N` likeliest tokens", DefaultText: "all"},
		&cli.Float64Flag{Name: "top-p", Usage: "sample within probability `P`", DefaultText: "1"},
		&cli.Uint64Flag{Name: "seed", Usage: "seed the sampling with `N`"},
		&cli.BoolFlag{Name: "raw", Usage: "leave the chat template out", DisableDefaultText: true},
		&cli.StringFlag{Name: "thinking", Usage: "turn thinking `on` or off", DefaultText: "as the template has it"},
	}
}

func generationFlags(defaultTokens string) []cli.Flag {
	return append([]cli.Flag{
		&cli.IntFlag{Name: "tokens", Usage: "generate `N` tokens", DefaultText: defaultTokens},
		&cli.StringSliceFlag{Name: "prompts", TakesFile: true, Usage: "read prompts from `SRC`: a file, a folder or hf:datasets/owner/name; may be repeated", DefaultText: "builtin:mixed"},
		&cli.StringSliceFlag{Name: "weight", Usage: "give a class of prompts its share, as `CLASS=WEIGHT`; may be repeated"},
	}, answerFlags()...)
}

func sessionFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "corpus-out", TakesFile: true, Usage: "keep the answers in `FILE`, and go on from it if it is there"},
		&cli.IntFlag{Name: "limit", Usage: "stop after `N` new answers; needs --corpus-out", DefaultText: "none"},
		&cli.StringFlag{Name: "endpoint", Usage: "generate on the OpenAI-compatible server at `URL`, with the key in INGOT_API_KEY if it wants one"},
		&cli.StringFlag{Name: "endpoint-model", Usage: "ask the server for the model `NAME`", DefaultText: "its only one"},
		&cli.IntFlag{Name: "concurrency", Usage: "keep at most `N` requests in flight", DefaultText: strconv.Itoa(corpus.DefaultConcurrency)},
	}
}

func mineRanks(c *cli.Context) error {
	mining, err := miningOf(c)
	if err != nil {
		return err
	}
	// The cache knows neither servers nor stored corpora, and holds no timings.
	if mining.Session != (recipes.Session{}) || c.Bool("validate") {
		if err := c.Set("no-cache", "true"); err != nil {
			return err
		}
	}
	err = mint(c, &recipes.Ranks{
		Model: recipes.From(c.Args().First()), Top: c.Int("top"), Method: c.String("method"), Corpus: refsOf(c, "corpus"), Mining: mining,
		D2T: c.String("d2t"), SGLang: c.Bool("sglang"), Validate: c.Bool("validate"), Hidden: hiddenOf(c),
	})
	if unfinished, ok := errors.AsType[recipes.Unfinished](err); ok {
		return show(c, unfinished, func(w io.Writer) { line(w, "%s: %v", mining.Session.Store, unfinished) })
	}
	return err
}

func refsOf(c *cli.Context, flag string) (refs []recipes.Ref) {
	for _, spec := range c.StringSlice(flag) {
		refs = append(refs, recipes.From(spec))
	}
	return refs
}

func miningOf(c *cli.Context) (m recipes.Mining, err error) {
	if err := requirePositive(c, "top", "tokens", "max-tokens", "limit", "concurrency"); err != nil {
		return m, err
	}
	m = recipes.Mining{
		Prompts: refsOf(c, "prompts"), Tokens: c.Int("tokens"), MaxTokens: c.Int("max-tokens"), Raw: c.Bool("raw"),
		Temperature: float32(c.Float64("temperature")), TopK: c.Int("top-k"), TopP: float32(c.Float64("top-p")), Seed: c.Uint64("seed"),
	}
	if m.Thinking, err = thinkingOf(c); err != nil {
		return m, err
	}
	if m.Weights, err = weightsOf(c); err != nil {
		return m, err
	}
	m.Session, err = sessionOf(c)
	return m, err
}

func thinkingOf(c *cli.Context) (*bool, error) {
	switch strings.ToLower(c.String("thinking")) {
	case "":
		return nil, nil
	case "on", "true":
		return new(true), nil
	case "off", "false":
		return new(false), nil
	}
	return nil, usageError(c, "--thinking is on or off")
}

func weightsOf(c *cli.Context) (weights map[string]float64, err error) {
	for pair := range strings.SplitSeq(strings.Join(c.StringSlice("weight"), ","), ",") {
		if pair == "" {
			continue
		}
		class, number, _ := strings.Cut(pair, "=")
		weight, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(weight >= 0 && weight < 1e9) {
			return nil, usageError(c, "--weight %s: write CLASS=WEIGHT, such as code=2", pair)
		}
		if weights == nil {
			weights = map[string]float64{}
		}
		weights[class] = weight
	}
	return weights, nil
}

func sessionOf(c *cli.Context) (s recipes.Session, err error) {
	s = recipes.Session{Store: c.String("corpus-out"), Limit: c.Int("limit")}
	if url := c.String("endpoint"); url != "" {
		s.Endpoint = corpus.EndpointOptions{URL: url, Model: c.String("endpoint-model"), APIKey: os.Getenv("INGOT_API_KEY"), Concurrency: c.Int("concurrency")}
	} else if c.IsSet("endpoint-model") || c.IsSet("concurrency") {
		return s, usageError(c, "--endpoint-model and --concurrency need --endpoint")
	}
	if s.Store == "" {
		if s.Limit > 0 {
			return s, usageError(c, "--limit needs --corpus-out to keep the answers in")
		}
		return s, nil
	}
	folder, err := os.Stat(filepath.Dir(s.Store))
	if err != nil {
		return s, usageError(c, "--corpus-out: %v", err)
	}
	output := c.String("output")
	if outputFolder, err := os.Stat(filepath.Dir(output)); err == nil && os.SameFile(folder, outputFolder) {
		suffix, named := strings.CutPrefix(strings.ToLower(filepath.Base(s.Store)), strings.ToLower(filepath.Base(output)))
		if named && slices.Contains([]string{"", frspec.TextSuffix, frspec.TorchSuffix, manifest.Suffix}, suffix) {
			return s, usageError(c, "--corpus-out %s is one of the files that -o writes", s.Store)
		}
	}
	return s, nil
}
