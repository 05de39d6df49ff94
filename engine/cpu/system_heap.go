//go:build !linux

package cpu

func reserve(size int) (memory []byte, release func() error, err error) {
	return aligned[byte](size), nil, nil
}
