package main

import (
	"crypto/elliptic"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/fixture"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"ingot": main}) }

// scriptCommands are what scripts can use beside testscript's own.
var scriptCommands = map[string]func(ts *testscript.TestScript, negated bool, args []string){
	// status CODE ARGS... runs ingot and checks its exit code.
	"status": func(ts *testscript.TestScript, _ bool, args []string) {
		code := 0
		if exit, ok := errors.AsType[*exec.ExitError](ts.Exec("ingot", args[1:]...)); ok {
			code = exit.ExitCode()
		}
		if strconv.Itoa(code) != args[0] {
			ts.Fatalf("exit code %d, want %s", code, args[0])
		}
	},
	// flip FILE OFFSET changes one bit. A negative offset counts from the end.
	"flip": func(ts *testscript.TestScript, _ bool, args []string) {
		data := []byte(ts.ReadFile(args[0]))
		offset, err := strconv.Atoi(args[1])
		ts.Check(err)
		data[(offset+len(data))%len(data)] ^= 1
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
	},
	// sha256 VARIABLE FILE puts a file's digest into the environment.
	"sha256": func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Setenv(args[0], digest.Bytes([]byte(ts.ReadFile(args[1]))))
	},
	// [!] same A B compares two files without printing them.
	"same": func(ts *testscript.TestScript, negated bool, args []string) {
		if same := ts.ReadFile(args[0]) == ts.ReadFile(args[1]); same == negated {
			ts.Fatalf("%s and %s: same is %t", args[0], args[1], same)
		}
	},
}

// TestScripts runs testdata/script. Each script has its own cache and no network.
func TestScripts(t *testing.T) {
	// checkpoint NAME [DIR] unpacks tiny-base, tiny-tuned or tiny-moe.
	scriptCommands["checkpoint"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Check(os.CopyFS(ts.MkAbs(args[len(args)-1]), os.DirFS(fixture.Checkpoint(t, args[0]))))
	}
	// newkey PRIVATE PUBLIC writes a key pair.
	scriptCommands["newkey"] = func(ts *testscript.TestScript, _ bool, args []string) {
		fixture.Key(t, elliptic.P256(), ts.MkAbs(args[0]), ts.MkAbs(args[1]))
	}
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		Cmds:                scriptCommands,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("INGOT_CACHE", filepath.Join(env.WorkDir, ".cache"))
			env.Setenv("HF_HOME", filepath.Join(env.WorkDir, ".hub"))
			env.Setenv("HF_HUB_OFFLINE", "1")
			env.Setenv("EXPECTED", fixture.Expected(t, ""))
			return nil
		},
	})
}
