package cuda

import (
	"bytes"
	"compress/gzip"
	"embed"
	"fmt"
	"io"
	"strings"
	"unsafe"
)

//go:generate go run ./compile

//go:embed ptx/*.gz
var compiled embed.FS

// A module is one source file, compiled for the GPU at hand by the driver.
type module struct {
	ready  chan struct{}
	ptx    []byte
	handle uintptr
	err    error
}

// A kernel is one entry point of a module.
type kernel struct {
	handle uintptr
	// overlaps is set if the kernel itself waits for the one before it, so that it
	// may start early.
	overlaps    bool
	sharedBytes int
}

// Prepare starts compiling the named source files in the background.
func (d *Device) Prepare(files ...string) {
	for _, file := range files {
		if d.modules[file] == nil {
			m := &module{ready: make(chan struct{})}
			d.modules[file] = m
			go func() {
				m.err = d.load(m, file)
				close(m.ready)
			}()
		}
	}
}

func (d *Device) load(m *module, file string) (err error) {
	target := "80"
	if d.Hopper {
		target = "90a"
	}
	if m.ptx, err = readPTX(file + "." + target); err != nil {
		return err
	}
	const logOption, logSizeOption = 5, 6
	log, text := make([]byte, 4096), append(bytes.Clone(m.ptx), 0)
	options := [2]int32{logOption, logSizeOption}
	values := struct {
		log  *byte
		size uintptr
	}{&log[0], uintptr(len(log))}
	err = d.call("cuModuleLoadDataEx", uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&text[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err != nil {
		return fmt.Errorf("compiling %s.cu for %s: %w; try a newer NVIDIA driver\n%s", file, d.Name, err, untilZero(log))
	}
	return nil
}

func readPTX(name string) ([]byte, error) {
	packed, err := compiled.ReadFile("ptx/" + name + ".gz")
	if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// kernel finds "file.entry".
func (d *Device) kernel(name string) (*kernel, error) {
	if k := d.kernels[name]; k != nil {
		return k, nil
	}
	file, entry, _ := strings.Cut(name, ".")
	d.Prepare(file)
	m := d.modules[file]
	if <-m.ready; m.err != nil {
		return nil, m.err
	}
	_, body, _ := bytes.Cut(m.ptx, []byte(".entry "+entry+"("))
	body, _, _ = bytes.Cut(body, []byte(".entry "))
	k := &kernel{overlaps: bytes.Contains(body, []byte("griddepcontrol.wait"))}
	symbol := []byte(entry + "\x00")
	if err := d.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&k.handle)), m.handle, uintptr(unsafe.Pointer(&symbol[0]))); err != nil {
		return nil, err
	}
	d.kernels[name] = k
	return k, nil
}
