//go:build !nocuda

package cuda

import (
	"syscall"

	"golang.org/x/sys/windows"
)

func openLibrary() (lookup func(name string) (uintptr, error), err error) {
	library, err := windows.LoadLibraryEx("nvcuda.dll", 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return func(name string) (uintptr, error) { return windows.GetProcAddress(library, name) }, err
}

//go:uintptrescapes
func invoke(address uintptr, args ...uintptr) uintptr {
	result, _, _ := syscall.SyscallN(address, args...)
	return result
}
