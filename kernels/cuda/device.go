package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// A Pointer is an address in a GPU's memory.
type Pointer uint64

// Add returns the address n bytes on.
func (p Pointer) Add(n int) Pointer { return p + Pointer(n) }

// A Device is one GPU and one queue of work on it, for one goroutine at a time.
type Device struct {
	// Name is the GPU's model.
	Name string
	// Hopper says that the kernels use the instructions of compute capability 9.0.
	Hopper bool
	// Processors counts the streaming multiprocessors.
	Processors int
	// SharedBytes is the most shared memory that one block can have.
	SharedBytes int

	handle          int32
	context, stream uintptr
	modules         map[string]*module
	kernels         map[string]*kernel
}

// Open opens a GPU. With portable, Hopper too runs the kernels of other GPUs.
func Open(ordinal int, portable bool) (*Device, error) {
	devices, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= devices {
		return nil, fmt.Errorf("there is no GPU %d: this machine has %d, numbered from 0", ordinal, devices)
	}
	d := &Device{modules: map[string]*module{}, kernels: map[string]*kernel{}}
	if err := d.identify(ordinal); err != nil {
		return nil, err
	}
	d.Hopper = d.Hopper && !portable
	if err := call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, fmt.Errorf("opening %s: %w", d.Name, err)
	}
	const nonBlocking = 1
	if err := d.call("cuStreamCreate", uintptr(unsafe.Pointer(&d.stream)), nonBlocking); err != nil {
		return nil, errors.Join(err, call("cuDevicePrimaryCtxRelease_v2", uintptr(d.handle)))
	}
	return d, nil
}

func (d *Device) identify(ordinal int) error {
	err := call("cuDeviceGet", uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal))
	attribute := func(id uintptr) int {
		var value int32
		err = errors.Join(err, call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&value)), id, uintptr(d.handle)))
		return int(value)
	}
	const processorsID, majorID, minorID, sharedID = 16, 75, 76, 97
	major, minor := attribute(majorID), attribute(minorID)
	d.Processors, d.SharedBytes, d.Hopper = attribute(processorsID), attribute(sharedID), major == 9 && minor == 0
	name := make([]byte, 256)
	err = errors.Join(err, call("cuDeviceGetName", uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), uintptr(d.handle)))
	d.Name = untilZero(name)
	if err == nil && major < 8 {
		return fmt.Errorf("%w: %s has compute capability %d.%d and 8.0 is needed; use --device cpu", ErrUnavailable, d.Name, major, minor)
	}
	return err
}

// call binds the context first: it belongs to a thread, and goroutines move.
//
//go:uintptrescapes
func (d *Device) call(name string, args ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := call("cuCtxSetCurrent", d.context); err != nil {
		return err
	}
	return call(name, args...)
}

// Close unloads the kernels. Memory, events and graphs must be freed before.
func (d *Device) Close() (err error) {
	for _, m := range d.modules {
		if <-m.ready; m.err == nil {
			err = errors.Join(err, d.call("cuModuleUnload", m.handle))
		}
	}
	return errors.Join(err, d.call("cuStreamDestroy_v2", d.stream), call("cuDevicePrimaryCtxRelease_v2", uintptr(d.handle)))
}

// Wait returns when all queued work is done.
func (d *Device) Wait() error { return d.call("cuStreamSynchronize", d.stream) }

// An Event marks a place in the queue.
type Event struct {
	device *Device
	handle uintptr
}

// Mark returns an event that happens after the work queued so far.
func (d *Device) Mark() (Event, error) {
	const untimed = 2
	e := Event{device: d}
	if err := d.call("cuEventCreate", uintptr(unsafe.Pointer(&e.handle)), untimed); err != nil {
		return Event{}, err
	}
	return e, d.call("cuEventRecord", e.handle, d.stream)
}

// Wait returns once the event has happened, and frees it. The zero Event has.
func (e *Event) Wait() error {
	if e.device == nil {
		return nil
	}
	d, handle := e.device, e.handle
	*e = Event{}
	return errors.Join(d.call("cuEventSynchronize", handle), d.call("cuEventDestroy_v2", handle))
}

// A Graph is a recorded series of launches.
type Graph struct {
	device *Device
	handle uintptr
}

// Record returns the launches that queue makes, without running them.
func (d *Device) Record(queue func()) (Graph, error) {
	const anyThread = 2
	if err := d.call("cuStreamBeginCapture_v2", d.stream, anyThread); err != nil {
		return Graph{}, err
	}
	queue()
	var recording uintptr
	if err := d.call("cuStreamEndCapture", d.stream, uintptr(unsafe.Pointer(&recording))); err != nil {
		return Graph{}, err
	}
	g := Graph{device: d}
	err := d.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&g.handle)), recording, 0)
	return g, errors.Join(err, d.call("cuGraphDestroy", recording))
}

// Launch queues the recorded launches.
func (g Graph) Launch() error { return g.device.call("cuGraphLaunch", g.handle, g.device.stream) }

// Free frees the graph once its queued launches are done.
func (g Graph) Free() error { return g.device.call("cuGraphExecDestroy", g.handle) }
