//go:build !nocuda

package cuda

import "github.com/ebitengine/purego"

func openLibrary() (lookup func(name string) (uintptr, error), err error) {
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW)
	return func(name string) (uintptr, error) { return purego.Dlsym(library, name) }, err
}

//go:uintptrescapes
func invoke(address uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
