package cache

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Identify reads an open file's identity.
func Identify(file Descriptor) (Identity, error) {
	handle := windows.Handle(file.Fd())
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return Identity{}, err
	}
	// FILE_BASIC_INFO is the only form that has the change time.
	var basic struct {
		created, accessed, written, changed windows.Filetime
		attributes                          uint64
	}
	err := windows.GetFileInformationByHandleEx(handle, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	return Identity{
		Device:   uint64(info.VolumeSerialNumber),
		Inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		Size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		Modified: basic.written.Nanoseconds(),
		Changed:  basic.changed.Nanoseconds(),
	}, err
}

// FreeBytes is the room left for this user on the disk that holds dir.
func FreeBytes(dir string) (free uint64, err error) {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	err = windows.GetDiskFreeSpaceEx(path, &free, nil, nil)
	return free, err
}
