package cpu

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatus = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

func availableMemory() int64 {
	var status struct {
		length, _    uint32
		_, available uint64
		_            [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	_, _, _ = globalMemoryStatus.Call(uintptr(unsafe.Pointer(&status))) // A failure leaves zero.
	return int64(status.available)
}
