package cpu

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ingot-build/ingot/internal/round"
)

// reserve maps large allocations itself: freeing them then takes effect at once,
// and huge pages speed up streaming through them.
func reserve(size int) (memory []byte, release func() error, err error) {
	const hugePage = 2 << 20
	if size < hugePage/2 {
		return aligned[byte](size), nil, nil
	}
	// The kernel aligns mappings of whole huge pages.
	mapped, err := unix.Mmap(-1, 0, round.Up(size, hugePage), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.Madvise(mapped[:size&^(hugePage-1)], unix.MADV_HUGEPAGE) // Only a hint.
	return mapped[:size:size], func() error { return unix.Munmap(mapped) }, nil
}

func availableMemory() int64 { return availableIn(os.DirFS("/")) }

// availableIn returns the least of what the system and each enclosing control
// group have left. Cached files count as free.
func availableIn(root fs.FS) int64 {
	kilobytes, _ := numberAfter(root, "proc/meminfo", "MemAvailable:")
	available := kilobytes << 10
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for _, version := range []struct{ label, mount, limit, used string }{
		{"\n0::", "sys/fs/cgroup", "memory.max", "anon "},
		{":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
	} {
		_, group, _ := strings.Cut("\n"+string(groups), version.label)
		group, _, _ = strings.Cut(group, "\n")
		for dir := path.Join(version.mount, group); strings.HasPrefix(dir, version.mount); dir = path.Dir(dir) {
			if limit, ok := numberAfter(root, path.Join(dir, version.limit), ""); ok {
				used, _ := numberAfter(root, path.Join(dir, "memory.stat"), version.used)
				available = min(available, max(limit-used, 0))
			}
		}
	}
	return available
}

// numberAfter reads the number that follows label at the start of a line.
func numberAfter(root fs.FS, name, label string) (n int64, ok bool) {
	text, _ := fs.ReadFile(root, name)
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+label)
	_, err := fmt.Sscan(rest, &n)
	return n, err == nil
}
