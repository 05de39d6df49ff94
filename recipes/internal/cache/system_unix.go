//go:build unix

package cache

import (
	"golang.org/x/sys/unix"
)

// Identify reads an open file's identity.
func Identify(file Descriptor) (Identity, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return Identity{widen(stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, err
}

// FreeBytes is the room left for this user on the disk that holds dir.
func FreeBytes(dir string) (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if err == nil && stat.Blocks == 0 {
		err = unix.ENOTSUP // a user-space file system that does not count
	}
	return widen(stat.Bavail) * widen(stat.Bsize), err
}

// widen takes the fields whose types differ between systems.
func widen[T int32 | uint32 | int64 | uint64](n T) uint64 { return uint64(n) }
