//go:build nodemo

package demo

import "embed"

var models embed.FS
