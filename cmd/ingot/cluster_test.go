//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"

	"github.com/ingot-build/ingot/internal/fixture"
)

const clusterRecipe = `{version: 1, name: split, stages: [
  {id: small, quantize: {from: "builtin:tiny-base", type: q8_0}, file: small.gguf, split_max_size: 600kB}]}`

// localSbatch runs a submitted script at once, an array's tasks one after another.
const localSbatch = `#!/bin/sh -e
tasks=1
while case $1 in --array=1-*) tasks=${1#*=1-} ;; --*) ;; *) false ;; esac; do shift; done
while [ $tasks -gt 0 ]; do SLURM_ARRAY_TASK_ID=$tasks sh "$@" >&2; tasks=$((tasks - 1)); done
echo 1
`

type kubernetesJob struct {
	Spec struct {
		Completions int
		Template    struct {
			Spec struct{ Containers []struct{ Command []string } }
		}
	}
}

func TestJobFilesGiveTheFilesOfOneMachine(t *testing.T) {
	s := site{t, t.TempDir()}
	fixture.Must(t, os.WriteFile(s.path("recipe.yaml"), []byte(clusterRecipe), 0o666))
	fixture.Must(t, os.WriteFile(s.path("sbatch"), []byte(localSbatch), 0o777))
	run := func(index int, words ...string) map[string]string {
		cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
		cmd.Dir = s.dir
		cmd.Env = append(os.Environ(), "PATH="+s.dir+":"+os.Getenv("PATH"), "INGOT_CACHE=cache", fmt.Sprint("JOB_COMPLETION_INDEX=", index))
		return s.mustRun(cmd)
	}
	want := run(0, "ingot", "build", "recipe.yaml", "-o", "out", "--no-cache")

	s.remove("out")
	got := run(0, "sh", fixture.Path(t, "docs", "cluster", "slurm.sh"), "2", "recipe.yaml", "-o", "out")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("Slurm: %s", diff)
	}

	s.remove("out")
	text, err := os.ReadFile(fixture.Path(t, "docs", "cluster", "kubernetes.yaml"))
	fixture.Must(t, err)
	var jobs []kubernetesJob
	fixture.Must(t, yaml.Load(text, &jobs, yaml.WithAllDocuments()))
	got = nil
	for _, job := range jobs {
		for index := range max(job.Spec.Completions, 1) {
			got = run(index, job.Spec.Template.Spec.Containers[0].Command...)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("Kubernetes: %s", diff)
	}
}
