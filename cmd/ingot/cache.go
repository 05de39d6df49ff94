package main

import (
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

func init() {
	register(&cli.Command{
		Name:  "cache",
		Usage: "list or prune the stage cache",
		Subcommands: []*cli.Command{
			{Name: "list", Usage: "list the cached stages", Flags: []cli.Flag{cacheFlag()}, Action: runCacheList},
			{
				Name:  "prune",
				Usage: "remove cached stages; output folders and downloads are not touched",
				Flags: []cli.Flag{
					cacheFlag(),
					&cli.UintFlag{Name: "days", Value: 30, Usage: "remove what was last used more than `N` days ago; 0 removes all"},
					sizeFlag("max-size", "then remove the oldest stages until the rest fit in `SIZE`"),
				},
				Action: runCachePrune,
			},
		},
	})
}

func runCacheList(c *cli.Context) error {
	dir, err := cacheDir(c)
	if err != nil {
		return err
	}
	items, err := recipes.ListCache(dir)
	if err != nil {
		return err
	}
	return showCacheItems(c, items, "in "+dir)
}

func runCachePrune(c *cli.Context) error {
	dir, err := cacheDir(c)
	if err != nil {
		return err
	}
	const century = 36500
	removed, err := recipes.PruneCache(dir, time.Duration(min(c.Uint("days"), century))*24*time.Hour, sizeOf(c, "max-size"))
	if err != nil {
		return err
	}
	return showCacheItems(c, removed, "removed")
}

func showCacheItems(c *cli.Context, items []recipes.CacheItem, state string) error {
	return show(c, items, func(w io.Writer) {
		var bytes int64
		for _, item := range items {
			what := item.Recipe + "\t" + item.Stage + "\t" + item.Kind
			if item.Kind == "" {
				what = "\tunfinished\t"
			}
			line(w, "%s\t%s\t%s\tused %s", item.Key[:12], what, humanize.Bytes(uint64(item.Bytes)), humanize.Time(item.Used))
			bytes += item.Bytes
		}
		line(w, "%d stages of %s %s", len(items), humanize.Bytes(uint64(bytes)), state)
	})
}
