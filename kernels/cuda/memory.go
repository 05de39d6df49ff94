package cuda

import "unsafe"

// FreeBytes is the GPU's unallocated memory.
func (d *Device) FreeBytes() (int64, error) {
	var free, total int64
	err := d.call("cuMemGetInfo_v2", uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// Allocate returns size bytes of zeros.
func (d *Device) Allocate(size int) (Pointer, error) {
	var p Pointer
	size = max(size, 1)
	if err := d.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&p)), uintptr(size)); err != nil {
		return 0, err
	}
	return p, d.call("cuMemsetD8Async", uintptr(p), 0, uintptr(size), d.stream)
}

// Free frees what Allocate returned. Queued work must no longer use it.
func (d *Device) Free(p Pointer) error { return d.call("cuMemFree_v2", uintptr(p)) }

// AllocatePinned returns host memory that uploads at the bus's full speed.
func (d *Device) AllocatePinned(size int) ([]byte, error) {
	var p *byte
	if err := d.call("cuMemAllocHost_v2", uintptr(unsafe.Pointer(&p)), uintptr(size)); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, size), nil
}

// FreePinned frees what AllocatePinned returned.
func (d *Device) FreePinned(memory []byte) error {
	return d.call("cuMemFreeHost", uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}

// Upload queues a copy to the GPU. src may be reused at once unless it is pinned.
func (d *Device) Upload(dst Pointer, src []byte) error {
	if len(src) == 0 {
		return nil
	}
	return d.call("cuMemcpyHtoDAsync_v2", uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), d.stream)
}

// Download copies from the GPU after the queued work, and waits.
func (d *Device) Download(dst []byte, src Pointer) error {
	if len(dst) > 0 {
		if err := d.call("cuMemcpyDtoHAsync_v2", uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)), d.stream); err != nil {
			return err
		}
	}
	return d.Wait()
}

// Bytes views values, which hold no Go pointers, as the bytes that a kernel sees.
func Bytes[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}
