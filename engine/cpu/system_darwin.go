package cpu

import "golang.org/x/sys/unix"

// availableMemory takes the share of memory that macOS reports as free of pressure.
func availableMemory() int64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	percent, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		percent = 50
	}
	return int64(total / 100 * uint64(percent))
}
