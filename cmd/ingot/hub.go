package main

import (
	"fmt"
	"time"

	"github.com/ingot-build/ingot/internal/hub"
)

func init() {
	hub.OnWait = func(wait time.Duration, cause error) {
		terminal.log(fmt.Sprintf("%v; trying again in %v", cause, wait))
	}
}
