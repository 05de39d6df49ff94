//go:build nocuda || !(linux || windows)

package cuda

import "errors"

func openLibrary() (lookup func(name string) (uintptr, error), err error) {
	return nil, errors.New("this build has no CUDA support")
}

func invoke(uintptr, ...uintptr) uintptr { panic("cuda: call without a driver") }
