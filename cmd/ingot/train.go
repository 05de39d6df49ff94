package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
	"github.com/ingot-build/ingot/train"
)

func init() {
	register(&cli.Command{
		Name:      "train",
		Usage:     "continue training a model's MTP head on the model's own answers",
		ArgsUsage: "MODEL",
		Flags: slices.Concat(outputFlags("write the head to `FILE`, a .safetensors donor for graft"), []cli.Flag{
			&cli.StringFlag{Name: "trunk", TakesFile: true, Usage: "take answers and hidden states from `SRC`, the model as it is served", DefaultText: "MODEL"},
			&cli.StringSliceFlag{Name: "corpus", TakesFile: true, Usage: "train on the corpus in `FILE` and generate nothing; repeat to merge"},
			&cli.IntFlag{Name: "depth", Usage: "train chains of `N` drafts", DefaultText: "3"},
			&cli.IntFlag{Name: "epochs", Usage: "go over the corpus `N` times", DefaultText: "3"},
			&cli.IntFlag{Name: "batch-tokens", Usage: "take at most `N` tokens a step", DefaultText: "4096"},
			&cli.Float64Flag{Name: "learning-rate", Usage: "let the learning rate peak at `R`", DefaultText: "0.1024 / width"},
			&cli.Float64Flag{Name: "weight-decay", Usage: "decay weights by `D`", DefaultText: "none"},
			&cli.IntFlag{Name: "vocabulary", Usage: "score at least `N` tokens a step", DefaultText: "32768"},
			&cli.StringFlag{Name: "loss", Usage: "minimize `LOSS`: distill or cross-entropy", DefaultText: "distill"},
			hiddenFlag(), engineFlag(),
		}, generationFlags("1048576"), deviceFlags()),
		Action: trainHead,
	})
}

func trainHead(c *cli.Context) error {
	if err := requirePositive(c, "depth", "epochs", "batch-tokens", "learning-rate", "vocabulary"); err != nil {
		return err
	}
	mining, err := miningOf(c)
	if err != nil {
		return err
	}
	return mint(c, &recipes.Train{
		Model: recipes.From(c.Args().First()), Trunk: recipes.From(c.String("trunk")), Corpus: refsOf(c, "corpus"), Mining: mining,
		Options: train.Options{
			Depth: c.Int("depth"), Epochs: c.Int("epochs"), BatchTokens: c.Int("batch-tokens"), Vocabulary: c.Int("vocabulary"),
			LearningRate: c.Float64("learning-rate"), WeightDecay: c.Float64("weight-decay"), Loss: train.Loss(c.String("loss")), Hidden: hiddenOf(c),
		},
	})
}
