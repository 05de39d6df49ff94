package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/engine"
	"github.com/ingot-build/ingot/frspec"
	"github.com/ingot-build/ingot/gate"
	"github.com/ingot-build/ingot/internal/source"
)

func hiddenFlag() cli.Flag {
	return &cli.StringFlag{Name: "hidden", Usage: "give the head hidden states `WHEN`: after-norm, or before-norm as memra does", DefaultText: "as the head was trained, else after-norm"}
}

func hiddenOf(c *cli.Context) engine.Convention { return engine.Convention(c.String("hidden")) }

// headFlags are for commands that speculate; withSubject reads them.
func headFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "draft", TakesFile: true, Usage: "draft with the head in `FILE`, masked or not"},
		&cli.StringFlag{Name: "ranks", TakesFile: true, Usage: "trim the model's own head to the ids in `FILE`"},
		anyModelFlag(),
		hiddenFlag(),
	}
}

// withSubject opens the command's model, draft and ranks for as long as use runs.
func withSubject(c *cli.Context, use func(gate.Subject) error) (err error) {
	if _, err := hiddenOf(c).Resolve(); err != nil {
		return usageError(c, "--hidden: %v", err)
	}
	var (
		subject      gate.Subject
		model, draft io.Closer
	)
	if subject.Model, model, err = openModel(c, c.Args().First()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	g, err := engine.ReadGeometry(subject.Model)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Args().First(), err)
	}
	if spec := c.String("draft"); spec != "" {
		if subject.Draft, draft, err = openModel(c, spec); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, draft.Close()) }()
		if _, err := g.HeadBlock(subject.Draft); err != nil {
			return fmt.Errorf("%s: %w", spec, err)
		}
	}
	if spec := c.String("ranks"); spec != "" {
		err = withSource(c, spec, func(s *source.Source) (err error) {
			subject.Ranks, err = frspec.Open(s, s.File, subject.Model, frspec.OpenOptions{AnyModel: c.Bool("any-model")})
			return err
		})
		if err != nil {
			return err
		}
	}
	return use(subject)
}

func withSource(c *cli.Context, spec string, use func(*source.Source) error) error {
	s, err := source.Open(c.Context, spec, "")
	if err != nil {
		return err
	}
	return errors.Join(use(s), s.Close())
}
