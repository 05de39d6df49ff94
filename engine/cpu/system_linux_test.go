package cpu

import (
	"testing"
	"testing/fstest"
)

func TestAvailableMemory(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no groups": {nil, 8 << 10},
		"no limit":  {map[string]string{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, 8 << 10},
		"container": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "900\n"}, 900},
		"a parent's limit": {map[string]string{
			"proc/self/cgroup":                  "0::/job/step\n",
			"sys/fs/cgroup/job/step/memory.max": "5000\n",
			"sys/fs/cgroup/job/memory.max":      "3000\n",
			"sys/fs/cgroup/job/memory.stat":     "inactive_anon 7\nanon 1000\nfile 1500\n",
		}, 2000},
		"version 1": {map[string]string{
			"proc/self/cgroup": "5:cpu:/\n4:memory:/job\n0::/\n",
			"sys/fs/cgroup/memory/job/memory.limit_in_bytes": "4000\n",
			"sys/fs/cgroup/memory/job/memory.stat":           "rss 1\ntotal_rss 500\n",
		}, 3500},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemFree: 1 kB\nMemAvailable:    8 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := availableIn(root); got != c.want {
			t.Errorf("%s: got %d bytes, want %d", name, got, c.want)
		}
	}
}
