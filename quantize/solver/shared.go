package solver

import "sync"

// A Shared is a device that several goroutines solve on. Each holds its lock for as long
// as it works, and the solver lets go of it while it computes on the host.
type Shared struct {
	Device
	sync.Mutex
}

// aside runs work that does not touch the device.
func (f *Factor) aside(work func() error) error {
	if shared, ok := f.device.(*Shared); ok {
		shared.Unlock()
		defer shared.Lock()
	}
	return work()
}
