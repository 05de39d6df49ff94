package main

import (
	"io"

	"github.com/urfave/cli/v2"

	"github.com/ingot-build/ingot/audit"
	"github.com/ingot-build/ingot/manifest"
)

func init() {
	register(&cli.Command{
		Name:      "sign",
		Usage:     "verify a folder and write its OpenSSF model.sig",
		ArgsUsage: "DIR",
		Description: "To make a key:\n" +
			"  openssl ecparam -name prime256v1 -genkey -noout -out key.pem\n" +
			"  openssl ec -in key.pem -pubout -out key.pub",
		Flags:  []cli.Flag{&cli.StringFlag{Name: "key", TakesFile: true, Usage: "sign with the ECDSA private key in `FILE` (required)"}},
		Action: runSign,
	})
}

func runSign(c *cli.Context) error {
	if err := require(c, "key"); err != nil {
		return err
	}
	signed, err := audit.Sign(c.Context, c.Args().First(), c.String("key"), byteProgress)
	if err != nil {
		return err
	}
	return show(c, signed, func(w io.Writer) {
		line(w, "%s: %s signed with key %s", signed.Signature, manifest.Count(len(signed.Files), "file"), manifest.Short(signed.Key))
	})
}
