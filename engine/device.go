package engine

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cpu"
	"github.com/ingot-build/ingot/engine/cuda"
)

// OpenDevice opens the first of the devices that name stands for; see Options.Device.
func OpenDevice(name string) (backend.Backend, error) {
	devices, err := openDevices(name, 1)
	if err != nil {
		return nil, err
	}
	return devices[0], nil
}

// IsGPU reports whether device is a GPU.
func IsGPU(device backend.Backend) bool { return !strings.HasPrefix(device.Name(), "cpu") }

func openDevices(name string, most int) ([]backend.Backend, error) {
	ordinals, err := gpuOrdinals(name)
	if err != nil {
		return nil, err
	}
	if len(ordinals) == 0 {
		return []backend.Backend{cpu.New()}, nil
	}
	var devices []backend.Backend
	for _, ordinal := range ordinals[:min(most, len(ordinals))] {
		device, err := cuda.New(ordinal)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("opening GPU %d (--device cpu runs without it): %w", ordinal, err), closeDevices(devices))
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func closeDevices(devices []backend.Backend) (err error) {
	for _, device := range devices {
		err = errors.Join(err, device.Close())
	}
	return err
}

// gpuOrdinals lists the GPUs that name stands for: none means the CPU.
func gpuOrdinals(name string) (ordinals []int, err error) {
	unknown := fmt.Errorf("unknown device %q: use auto, cpu, cuda, or a list of GPUs such as cuda:0,2", name)
	kind, list, listed := strings.Cut(strings.ToLower(name), ":")
	switch {
	case listed && kind == "cuda":
		for field := range strings.SplitSeq(list, ",") {
			ordinal, err := strconv.Atoi(field)
			if err != nil || ordinal < 0 {
				return nil, unknown
			}
			ordinals = append(ordinals, ordinal)
		}
		return ordinals, nil
	case !listed && kind == "cpu":
		return nil, nil
	case listed || kind != "" && kind != "auto" && kind != "cuda":
		return nil, unknown
	}
	count, err := cuda.Count()
	if kind == "cuda" && count == 0 {
		return nil, fmt.Errorf("no CUDA device: %w", cmp.Or(err, errors.New("the driver shows none; use --device cpu")))
	}
	for ordinal := range count {
		ordinals = append(ordinals, ordinal)
	}
	return ordinals, nil
}
