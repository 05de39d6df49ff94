package cuda

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"unsafe"
)

// A Grid is the shape of a launch: X·Y·Z blocks of Threads threads each.
type Grid struct {
	// Y and Z may be left out.
	X, Y, Z     int
	Threads     int
	SharedBytes int
}

// launchConfig and launchAttribute are the driver's CUlaunchConfig and CUlaunchAttribute.
type (
	launchConfig struct {
		grid, block    [3]uint32
		sharedBytes    uint32
		stream         uintptr
		attributes     *launchAttribute
		attributeCount uint32
	}
	launchAttribute struct {
		id    uint64
		value [8]uint64
	}
)

// Launch queues the kernel "file.entry": the function entry of file.cu. An
// argument of type int or bool is passed as a C int; any other is passed as it
// lies in memory, so a struct must mirror the kernel's. An empty grid does nothing.
func (d *Device) Launch(name string, grid Grid, args ...any) error {
	if grid.X == 0 {
		return nil
	}
	if err := d.launch(name, grid, args); err != nil {
		return fmt.Errorf("kernel %s: %w", name, err)
	}
	return nil
}

func (d *Device) launch(name string, grid Grid, args []any) error {
	k, err := d.kernel(name)
	if err != nil {
		return err
	}
	if grid.SharedBytes > k.sharedBytes {
		const maxDynamicShared = 8
		if err := d.call("cuFuncSetAttribute", k.handle, maxDynamicShared, uintptr(grid.SharedBytes)); err != nil {
			return err
		}
		k.sharedBytes = grid.SharedBytes
	}
	config := launchConfig{
		grid:        [3]uint32{uint32(grid.X), uint32(cmp.Or(grid.Y, 1)), uint32(cmp.Or(grid.Z, 1))},
		block:       [3]uint32{uint32(grid.Threads), 1, 1},
		sharedBytes: uint32(grid.SharedBytes),
		stream:      d.stream,
	}
	if k.overlaps {
		const dependentLaunch = 6
		config.attributes, config.attributeCount = &launchAttribute{id: dependentLaunch, value: [8]uint64{1}}, 1
	}
	params := make([]unsafe.Pointer, len(args))
	for i, arg := range args {
		if params[i], err = addressOf(arg); err != nil {
			return err
		}
	}
	return d.call("cuLaunchKernelEx", uintptr(unsafe.Pointer(&config)), k.handle, uintptr(unsafe.Pointer(unsafe.SliceData(params))), 0)
}

func addressOf(arg any) (unsafe.Pointer, error) {
	switch value := arg.(type) {
	case int:
		if value < math.MinInt32 || value > math.MaxInt32 {
			return nil, fmt.Errorf("the size %d is past the limit of %d", value, math.MaxInt32)
		}
		return unsafe.Pointer(new(int32(value))), nil
	case bool:
		flag := new(int32)
		if value {
			*flag = 1
		}
		return unsafe.Pointer(flag), nil
	default:
		copied := reflect.New(reflect.TypeOf(arg))
		copied.Elem().Set(reflect.ValueOf(arg))
		return copied.UnsafePointer(), nil
	}
}
