package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// A wrongUsage ends the program with exitUsage.
type wrongUsage string

func (e wrongUsage) Error() string { return string(e) }

// usageError reports that a command was called wrongly.
func usageError(c *cli.Context, format string, args ...any) error {
	return wrongUsage(fmt.Sprintf(format, args...) + "; see " + c.Command.HelpName + " --help")
}

func onUsageError(c *cli.Context, err error, _ bool) error { return usageError(c, "%v", err) }

// isLibraryUsageError knows the two faults that bypass OnUsageError: an unknown
// help topic, and a flag under two of its names.
func isLibraryUsageError(err error) bool {
	_, unknownTopic := errors.AsType[cli.ExitCoder](err)
	return unknownTopic || strings.HasPrefix(err.Error(), "Cannot use two forms")
}

func unknownCommand(c *cli.Context) error {
	if c.NArg() > 0 {
		return usageError(c, "unknown command %q", c.Args().First())
	}
	if len(c.Lineage()) > 2 {
		return cli.ShowSubcommandHelp(c)
	}
	return cli.ShowAppHelp(c)
}

// require checks that flags were given. The library's own check prints the whole
// help to standard output.
func require(c *cli.Context, flags ...string) error {
	for _, name := range flags {
		if !c.IsSet(name) || c.String(name) == "" {
			return usageError(c, "--%s is required", name)
		}
	}
	return nil
}

// requirePositive refuses a 0 that would otherwise be taken for "the default".
func requirePositive(c *cli.Context, flags ...string) error {
	for _, name := range flags {
		if c.IsSet(name) && !(c.Float64(name) > 0) {
			return usageError(c, "--%s must be above 0", name)
		}
	}
	return nil
}

func checkArguments(c *cli.Context) error {
	words := strings.Fields(c.Command.ArgsUsage)
	required := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.HasPrefix(word, "[") })
	switch n := c.NArg(); {
	case n < len(required):
		return usageError(c, "%s is missing", required[n])
	case n > len(words) && !strings.Contains(c.Command.ArgsUsage, "..."):
		return usageError(c, "unexpected argument %q", c.Args().Get(len(words)))
	}
	return nil
}

// flagsFirst moves a command's flags before its arguments, where the library
// needs them. Whatever follows "--" is an argument.
func flagsFirst(commands []*cli.Command, args []string) []string {
	var command *cli.Command
	named := 1
	for ; named < len(args); named++ {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[named]) })
		if i < 0 {
			break
		}
		command, commands = commands[i], commands[i].Subcommands
	}
	if command == nil {
		return args
	}
	ordered, arguments := slices.Clone(args[:named]), []string{}
	for i := named; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			arguments, i = append(arguments, args[i+1:]...), len(args)
		case len(arg) < 2 || arg[0] != '-':
			arguments = append(arguments, arg)
		case arg == "-h" || arg == "--help":
			return append(args[:named:named], arg)
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			ordered = append(ordered, arg)
		case i+1 == len(args):
			return append(ordered, arg) // the library says that the value is missing
		default:
			ordered, i = append(ordered, arg, args[i+1]), i+1
		}
	}
	return slices.Concat(ordered, []string{"--"}, arguments)
}

func takesValue(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
		documented, ok := flag.(cli.DocGenerationFlag)
		return ok && documented.TakesValue() && slices.Contains(flag.Names(), name)
	})
}
