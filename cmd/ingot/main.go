// Command ingot mints model artifacts from checkpoints, with receipts.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/recipes"
)

// Exit codes other than success.
const (
	exitFailure = 1
	exitUsage   = 2
)

var commands []*cli.Command

// register adds a command, and gives it --json and --threads. Its arguments are
// counted by ArgsUsage: "A [B]" is one or two, and "A..." one or more.
func register(command *cli.Command) {
	adopt(command)
	commands = append(commands, command)
}

func adopt(command *cli.Command) {
	command.OnUsageError = onUsageError
	command.HideHelpCommand = true
	for _, sub := range command.Subcommands {
		adopt(sub)
	}
	action := command.Action
	if action == nil {
		command.Action = unknownCommand
		return
	}
	command.Args = command.ArgsUsage != ""
	command.Flags = append(command.Flags,
		&cli.BoolFlag{Name: "json", Usage: "print the result as JSON", DisableDefaultText: true},
		&cli.IntFlag{Name: "threads", Usage: "use at most `N` cores", DefaultText: "all"},
	)
	command.Action = func(c *cli.Context) error {
		if err := checkArguments(c); err != nil {
			return err
		}
		if threads := c.Int("threads"); threads < 0 || threads > maxThreads {
			return usageError(c, "--threads must be from 1 to %d", maxThreads)
		} else if threads > 0 {
			runtime.GOMAXPROCS(threads)
		}
		defer terminal.clear()
		return action(c)
	}
}

const maxThreads = 1024

func newApp() *cli.App {
	slices.SortFunc(commands, func(a, b *cli.Command) int { return strings.Compare(a.Name, b.Name) })
	return &cli.App{
		Name:    "ingot",
		Usage:   "mint model artifacts from checkpoints, with receipts",
		Version: recipes.Version(),
		Description: "Results go to standard output and progress to standard error.\n" +
			"Exit codes: 0 success, 1 a failure or a failed check, 2 wrong usage.",
		Commands:     commands,
		Action:       unknownCommand,
		OnUsageError: onUsageError,
		// Patterns and values may hold commas.
		DisableSliceFlagSeparator: true,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	err := newApp().RunContext(ctx, flagsFirst(commands, os.Args))
	if err == nil {
		return
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted; earlier files are untouched")
	}
	fmt.Fprintln(os.Stderr, "ingot:", printable(err.Error()))
	if _, ok := errors.AsType[wrongUsage](err); ok || isLibraryUsageError(err) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}
