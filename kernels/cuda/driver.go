// Package cuda holds the GPU kernels, as source and as embedded PTX, and runs
// them through the NVIDIA driver, which it loads at run time without cgo.
package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"unsafe"
)

// ErrUnavailable means that there is no NVIDIA driver, or no GPU that it can use.
var ErrUnavailable = errors.New("no usable NVIDIA GPU")

// ErrOutOfMemory means that an allocation on the GPU failed.
var ErrOutOfMemory = errors.New("out of GPU memory")

// oldestDriver is CUDA 12.1, the first to know every instruction of the kernels.
const oldestDriver = 12010

var (
	library   = sync.OnceValues(openLibrary)
	addresses sync.Map
)

// call runs a function of the driver's API by name.
//
//go:uintptrescapes
func call(name string, args ...uintptr) error {
	address, known := addresses.Load(name)
	if !known {
		lookup, err := library()
		if err != nil {
			return err
		}
		if address, err = lookup(name); err != nil {
			return err
		}
		addresses.Store(name, address)
	}
	const success, outOfMemory = 0, 2
	switch status := uint32(invoke(address.(uintptr), args...)); {
	case status == success:
		return nil
	case status == outOfMemory:
		return ErrOutOfMemory
	case name == "cuGetErrorString":
		return fmt.Errorf("error %d", status)
	default:
		return fmt.Errorf("%s: %s (CUDA error %d)", name, describe(status), status)
	}
}

func describe(status uint32) string {
	var text *byte
	if call("cuGetErrorString", uintptr(status), uintptr(unsafe.Pointer(&text))) != nil {
		return "unknown error"
	}
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return unsafe.String(text, length)
}

func untilZero(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}

// Count returns the number of GPUs. With none, its error wraps ErrUnavailable.
func Count() (int, error) { return count() }

var count = sync.OnceValues(func() (int, error) {
	var version, devices int32
	if err := call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return 0, fmt.Errorf("%w: the NVIDIA driver did not load (%w); install it, or use --device cpu", ErrUnavailable, err)
	}
	if version < oldestDriver {
		return 0, fmt.Errorf("%w: the driver is for CUDA %d.%d; update it to release 530 or later", ErrUnavailable, version/1000, version%1000/10)
	}
	err := call("cuInit", 0)
	if err == nil {
		err = call("cuDeviceGetCount", uintptr(unsafe.Pointer(&devices)))
	}
	if err == nil && devices == 0 {
		err = errors.New("the driver lists none")
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu", ErrUnavailable, err)
	}
	return int(devices), nil
})
