//go:build !nodemo

package demo

import "embed"

//go:embed models/*.zip
var models embed.FS
